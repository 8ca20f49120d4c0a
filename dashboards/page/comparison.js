// Several runs side by side. Runs that differ only in their seed form a group, which is drawn as a mean in a band.

const figureName = (name) => name.replace(/_per_s$/, '/s').replace(/_s$/, ', s').replace(/[._]/g, ' ');

function figureText(name, value, digits) {
  if (name === 'round_bytes' && value != null) return bytes(value);
  return name === 'steps' ? count(value) : scoreText(name, value, digits);
}

/** The places of few keys that tell a group from all others. Those that it states come before those that it lacks. */
function tellingKeys(data, group) {
  const chosen = [];
  let alike = data.groups.filter((other) => other !== group);
  while (alike.length > 0) {
    const left = (i) => alike.filter((other) => other.settings[i] === group.settings[i]);
    const useful = [...data.group_keys.keys()].filter((i) => group.settings[i] && left(i).length < alike.length);
    if (useful.length === 0) break;
    chosen.push(useful.reduce((best, i) => (left(i).length < left(best).length ? i : best)));
    alike = left(chosen.at(-1));
  }
  return chosen.sort((a, b) => a - b);
}

function groupLabel(data, group) {
  if (data.group_keys.length === 0) return 'all runs';
  // "type" alone would not say of what.
  const shortKey = (key) => key.replace(/\.type$/, '').split('.').pop();
  const text = tellingKeys(data, group).map((i) => `${shortKey(data.group_keys[i])} ${group.settings[i]}`).join(', ');
  return text.length <= 48 ? text || 'defaults' : data.runs[group.runs[0]].name;
}

function groupsView(data) {
  const cell = (group, name) =>
    figureText(name, group.means[name]) + (group.spreads[name] > 0 ? ` ± ${figureText(name, group.spreads[name], 2)}` : '');
  const keys = data.group_keys.length <= 4 ? data.group_keys : null;
  const rows = data.groups.map((group) => [
    ...(keys ? group.settings.map((value) => value || NONE) : [groupLabel(data, group)]),
    `${group.finished} of ${group.runs.length}`,
    ...data.figures.map((name) => cell(group, name)),
  ]);
  const kinds = 'l'.repeat(keys?.length ?? 1) + 'r'.repeat(data.figures.length + 1);
  const header = [...(keys ?? ['runs like']), 'finished', ...data.figures.map(figureName)];
  return card('Over seeds', 'mean ± standard deviation', table(kinds, header, rows));
}

function runsView(data) {
  const link = (run, index) => Object.assign(element('a', run.name), { href: `#${index + 1}` });
  const rows = data.runs.map((run, index) => [
    link(run, index),
    badge(run.status),
    ...data.figures.map((name) => figureText(name, run.figures[name])),
  ]);
  const failures = data.runs.filter((run) => run.error).map((run) => element('p.bad', `${run.name}: ${run.error.message}`));
  const header = ['run', 'status', ...data.figures.map(figureName)];
  return card('Runs', 'a name opens its run', table(`ll${'r'.repeat(data.figures.length)}`, header, rows), failures);
}

/** The longer of keys and runs goes down the page. */
function settingsView({ keys, runs }) {
  if (keys.length === 0) return card('Settings that differ', '', 'The runs have the same settings.');
  let cells = [['run', ...keys], ...runs.map((run) => [run.name, ...run.settings.map((value) => value || NONE)])];
  if (keys.length > runs.length) cells = cells[0].map((_, column) => cells.map((row) => row[column]));
  return card('Settings that differ', '', table('l'.repeat(cells[0].length), cells[0], cells.slice(1)));
}

function comparisonView(data) {
  const [loss, score, byRound, byBytes] = [chartCard(), chartCard(), chartCard(AXES.round), chartCard(AXES.bytes)];
  const finished = data.runs.filter((run) => run.status === 'finished').length;
  const node = element(
    'div.run',
    element('div.title', element('h1', `${data.runs.length} runs`), badge(`${finished} finished`)),
    data.groups.length < data.runs.length && element('div.part-groups', groupsView(data)),
    element('div.columns', byRound, byBytes),
    element('div.columns', loss, score),
    element('div.part-runs', runsView(data)),
    element('div.part-settings', settingsView(data)),
  );
  const seriesOf = (curvesOf) =>
    data.groups.flatMap((group, place) => {
      const all = group.runs.map((index) => data.runs[index]);
      // A seed that has not finished would cut the others' curves short.
      const whole = all.filter((run) => run.status === 'finished');
      const runs = whole.length > 0 ? whole : all;
      const label = data.groups.length === data.runs.length ? runs[0].name : groupLabel(data, group);
      const curves = runs.map((run) => new Map(curvesOf(run)));
      const parts = [...new Set(curves.flatMap((own) => [...own.keys()]))];
      return parts.map((part, i) => ({
        label: parts.length > 1 ? `${label}: ${part}` : label,
        curve: meanCurve(curves.map((own) => own.get(part))),
        style: place * parts.length + i,
        band: runs.length > 1,
      }));
    });
  const main = mainScore(Object.assign({}, ...data.runs.map((run) => run.curves.scores))) ?? 'loss';
  // With validation data, the test is only one point.
  const evaluations = (run) => Object.entries(run.curves.scores[main] ?? {}).filter(([part]) => !run.validation || part.endsWith('validation'));
  node.show = () => {
    loss.show('Training loss', 'loss', seriesOf((run) => [['', run.curves.loss]]));
    const title = main === 'loss' ? 'Loss in evaluation' : capital(scoreName(main));
    score.show(title, main, seriesOf(evaluations));
    byRound.show(title, main, seriesOf(({ curves }) => [['', curves.rounds?.[main]]]));
    byBytes.show(title, main, seriesOf(({ curves }) => [['', overBytes(curves.rounds?.[main], curves.rounds?.bytes)]]));
  };
  return node;
}
