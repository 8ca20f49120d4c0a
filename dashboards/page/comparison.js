// Several runs side by side. Runs that differ only in their seed form a group, and share a colour.

const figureName = (name) => name.replace(/_per_s$/, '/s').replace(/_s$/, ', s').replace(/[._]/g, ' ');
const figureText = (name, value, digits) => (name === 'steps' ? count(value) : scoreText(name, value, digits));

function groupLabel(data, group) {
  if (data.group_keys.length === 0) return 'all runs';
  const text = data.group_keys.map((key, i) => `${key.split('.').pop()} ${group.settings[i] || NONE}`).join(', ');
  return text.length <= 48 ? text : data.runs[group.runs[0]].name;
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
  const [loss, score] = [chartCard(), chartCard()];
  const finished = data.runs.filter((run) => run.status === 'finished').length;
  const node = element(
    'div.run',
    element('div.title', element('h1', `${data.runs.length} runs`), badge(`${finished} finished`)),
    data.groups.length < data.runs.length && element('div.part-groups', groupsView(data)),
    element('div.columns', loss, score),
    element('div.part-runs', runsView(data)),
    element('div.part-settings', settingsView(data)),
  );
  const isAlone = data.groups.length === 1 || data.groups.length === data.runs.length;
  const seriesOf = (curvesOf) =>
    data.groups.flatMap((group, place) =>
      group.runs.flatMap((index) => {
        const run = data.runs[index];
        const label = isAlone ? run.name : groupLabel(data, group);
        const curves = curvesOf(run);
        return curves.map(([part, curve], i) => ({
          label: curves.length > 1 ? `${label}: ${part}` : label,
          curve,
          style: (isAlone ? index : place) * curves.length + i,
        }));
      }),
    );
  const main = mainScore(Object.assign({}, ...data.runs.map((run) => run.curves.scores))) ?? 'loss';
  // With validation data, the test is only one point.
  const evaluations = (run) => Object.entries(run.curves.scores[main] ?? {}).filter(([part]) => !run.validation || part.endsWith('validation'));
  node.show = () => {
    loss.show('Training loss', 'loss', seriesOf((run) => [['', run.curves.loss]]));
    score.show(main === 'loss' ? 'Loss in evaluation' : capital(scoreName(main)), main, seriesOf(evaluations));
  };
  return node;
}
