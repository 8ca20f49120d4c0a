// The views of one run.

const isGoing = (run) => run.status === 'running' || run.status === 'waiting';

/** `link` is "live", "unreachable" or "report". */
function notice(run, link) {
  const step = `step ${count(run.step)}`;
  if (link === 'unreachable')
    return `The run cannot be reached. It may have ended or stopped. This is what it last said, at ${step}.`;
  if (link === 'report' && isGoing(run)) return `The run had not ended when this report was written, at ${step}.`;
  const awaited = Object.keys(run.devices).filter((name) => run.devices[name].state === 'awaited');
  return {
    finished: link === 'live' && 'The run has ended. Its folder holds these views as report.html.',
    failed: `The run has failed: ${run.error?.message}`,
    interrupted: `The run was interrupted after ${step}. It can go on with --resume.`,
    stopped: `The run stopped without a word after ${step}. It can go on with --resume.`,
    waiting: `The run waits for ${awaited.join(', ')}.`,
  }[run.status];
}

function titleView({ name, status, text, emulated, phase, share }) {
  return element(
    'header',
    element('div.title', element('h1', name), badge(status), emulated && badge('emulated'), phase && badge(`phase ${phase}`)),
    bar(share),
    text ? element(`p.notice.${tone(status)}`, text) : null,
  );
}

function tilesOf(run, link) {
  const tiles = [
    ['Step', count(run.step), run.steps ? `of ${count(run.steps)}, epoch ${run.epoch ?? 1}` : ''],
    ['Loss', run.loss === null ? 'no value' : figure(run.loss), run.lr == null ? '' : `at rate ${+figure(run.lr, 3)}`],
  ];
  if (run.epsilon != null) tiles[1] = ['Privacy spent', `ε ${figure(run.epsilon, 3)}`, 'the training loss is withheld'];
  const source = ['test', 'validation'].find((name) => run[name]);
  if (source) {
    const score = mainScore(run[source]);
    const note = score === 'loss' ? '' : `loss ${figure(run[source].loss)}`;
    tiles.push([`${capital(source)} ${scoreName(score)}`, scoreText(score, run[source][score]), note]);
  }
  const runs = link === 'live' && run.status === 'running' && run.step_s > 0;
  const saved = run.checkpoint_step == null ? 'no checkpoint yet' : `step ${count(run.checkpoint_step)} is saved`;
  return [
    ...tiles,
    ['Samples a second', figure(run.samples_per_s, 3), run.step_s > 0 ? `${duration(run.step_s)} a step` : ''],
    ['Time', clock(run.time_s), runs ? `${clock((run.steps - run.step) * run.step_s)} left` : saved],
    ['Recoveries', count(run.recoveries), `${count(run.replayed_steps)} replayed, ${count(run.moves)} move${run.moves === 1 ? '' : 's'}`],
  ];
}

function tilesView(tiles) {
  const tile = ([name, value, note]) =>
    element('div.tile', element('span.faint', name), element('b', value), element('span.faint', note));
  return element('div.tiles', tiles.map(tile));
}

function deviceView(name, device, isBottleneck) {
  const isThere = 'pid' in device;
  const works = device.state === 'working';
  const facts = [
    isThere && device.used_bytes > 0 && `${bytes(device.used_bytes)} used, ${bytes(device.planned_bytes)} planned`,
    isThere && device.battery != null && `battery ${percent(device.battery, 0)}`,
    isThere && device.temperature != null && `${device.temperature.toFixed(0)} °C`,
  ];
  const node = element(
    `div.device.${isBottleneck ? 'bottleneck' : ''}`,
    element('div.title', element('b', name), badge(isBottleneck ? 'bottleneck' : device.state)),
    element('div', device.detail ?? ''),
    works && device.busy != null && [bar(device.busy), element('div.busy', `${percent(device.busy, 0)} busy`)],
    element('div.faint', facts.filter(Boolean).join(' · ')),
  );
  node.title = device.platform ?? '';
  return node;
}

/** In the order of their stages, and then the others. */
function deviceOrder(run) {
  const staged = (run.plan.stages ?? []).flatMap((stage) => stage.devices ?? [stage.device]).filter((name) => Object.hasOwn(run.devices, name));
  return [...new Set([...staged, ...Object.keys(run.devices)])];
}

function devicesView({ order, devices, bottleneck, expected }) {
  const shares = Object.values(devices).filter((device) => device.state === 'working' && device.busy != null).map((device) => device.busy);
  const allWait = shares.length > 0 && Math.max(...shares) < 0.6;
  const advice = `Even the busiest device waits much of the time: for links, for data, or for want of micro-batches. The plan expected ${expected} to set the pace.`;
  return order.length > 0 && card(
    'Devices',
    '',
    element('div.devices', order.map((name) => deviceView(name, devices[name], name === bottleneck))),
    allWait ? element('p.faint', advice) : null,
  );
}

const JOBS = new Map([
  ['forward', ['forward', 'blue']],
  ['backward', ['backward', 'orange']],
  ['deferred', ['weight gradients', 'purple']],
  ['update', ['update', 'green']],
]);

function timelineView({ order, timeline }) {
  const spans = timeline?.spans ?? [];
  if (spans.length === 0) return null;
  const start = Math.min(...spans.map((span) => span.start_s));
  const length = Math.max(...spans.map((span) => span.start_s + span.seconds)) - start;
  const kindOf = (span) => JOBS.get(span.name) ?? ['other work', 'faint'];
  const painted = (node, paint) => Object.assign(node.style, { background: `var(--${paint})` }) && node;
  const job = (span) => {
    const share = span.seconds / length;
    const number = span.micro_batch >= 0 ? String(span.micro_batch + 1) : '';
    const node = element(`div.job.${share < 0.04 ? 'short' : ''}`, share > 0.015 && number);
    Object.assign(node.style, { left: percent((span.start_s - start) / length, 3), width: percent(share, 3) });
    node.title = `${span.name}${number && ` of micro-batch ${number}`}: ${duration(span.seconds)}`;
    return painted(node, kindOf(span)[1]);
  };
  const names = [...new Set([...order, ...spans.map((span) => span.device)])];
  const lanes = names.flatMap((name) => {
    const own = spans.filter((span) => span.device === name);
    return own.length > 0 ? [element('div', name), element('div.lane', own.map(job))] : [];
  });
  const axis = element('div.axis.faint', ['0', duration(length / 2), duration(length)].map((text) => element('span', text)));
  const legend = [...new Map(spans.map(kindOf))].map(([name, paint]) => element('span', painted(element('i'), paint), name));
  return card(
    `Step ${count(timeline.step)}`,
    'each device’s work, numbered by micro-batch',
    element('div.lanes', lanes, element('div'), axis),
    element('div.legend.faint', legend),
  );
}

function linksView(links) {
  const rows = [...(links ?? [])]
    .sort((a, b) => b.bytes - a.bytes)
    .map((link) => [link.from, link.to, bytes(link.bytes), duration(link.round_trip_s)]);
  return rows.length > 0 && card('Links', '', table('llrr', ['from', 'to', 'tensors', 'round trip'], rows));
}

function eventText(event) {
  const parts = [
    event.device,
    event.detail,
    event.stages?.map((stage) => `${stage.devices?.join(', ') ?? stage.device}: ${stage.layers}`).join('; '),
    event.missing && `without ${Object.keys(event.missing).join(', ')}`,
    event.replayed_steps != null && `${count(event.replayed_steps)} step(s) replayed`,
    event.step != null && `step ${count(event.step)}`,
  ];
  return parts.filter(Boolean).join(' · ');
}

function eventsView({ events, earlier }) {
  const word = (event) => element(`span.${tone(event.event)}`, event.event.replaceAll('_', ' '));
  const rows = events.map((event) => [clock(event.time_s), word(event), eventText(event)]).reverse();
  const note = earlier > 0 ? `events.jsonl has ${count(earlier)} earlier ones` : 'newest first';
  return rows.length > 0 && card('Events', note, table('rlw', ['time', 'event', ''], rows));
}

function classesView(classes) {
  const scores = ['precision', 'recall', 'average_precision'].filter((score) => classes?.some((entry) => score in entry));
  if (scores.length === 0) return null;
  const rows = classes.map((entry) => [entry.name, ...scores.map((score) => percent(entry[score]))]);
  return card('Classes', 'in the last evaluation', table('wrrr', ['class', ...scores.map(scoreName)], rows));
}

function clientsView(clients) {
  const entries = Object.entries(clients ?? {});
  const known = ['loss', 'accuracy', 'sensitivity', 'specificity', 'roc_auc', 'mean_absolute_error', 'perplexity'];
  const scores = known.filter((score) => entries.some(([, own]) => score in own));
  const rows = entries.map(([name, own]) => [
    name,
    ...[own.training_samples, own.rounds, own.test_samples ?? own.validation_samples].map(count),
    ...scores.map((score) => scoreText(score, own[score])),
  ]);
  const header = ['client', 'samples', 'rounds', 'scored on', ...scores.map(scoreName)];
  return rows.length > 0 && card('Clients', 'each on its own data', table('w'.padEnd(header.length, 'r'), header, rows));
}

/** The score of all clients together, and their own scores from the 10th to the 90th percentile. */
function roundSeries(rounds, score) {
  const [low, median, high] = ['p10', 'p50', 'p90'].map((part) => rounds[`${score}.${part}`]);
  return [
    { label: 'all data', curve: rounds[score] },
    { label: 'median client, and the middle 80%', curve: median && { ...median, low: low.y, high: high.y }, band: true },
  ];
}

function qrCode(rows) {
  const MARGIN = 4;
  const canvas = element('canvas.code');
  canvas.width = canvas.height = rows.length + 2 * MARGIN;
  const pen = canvas.getContext('2d');
  pen.fillStyle = 'white';
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = 'black';
  rows.forEach((row, y) => [...row].forEach((bit, x) => bit === '1' && pen.fillRect(x + MARGIN, y + MARGIN, 1, 1)));
  return canvas;
}

function joinView(links) {
  const one = ([name, { url, code }]) =>
    element('div.device', code.length > 0 && qrCode(code), Object.assign(element('a', name), { href: url, target: '_blank' }));
  return links.length > 0 && card('Join', 'scan a code, or open its link', element('div.devices.codes', links.map(one)));
}

function runView() {
  const parts = {
    title: slot('title', titleView),
    join: slot('join', joinView),
    tiles: slot('tiles', tilesView),
    devices: slot('devices', devicesView),
    timeline: slot('timeline', timelineView),
    links: slot('links', linksView),
    events: slot('events', eventsView),
    classes: slot('classes', classesView),
    clients: slot('clients', clientsView),
  };
  const [loss, score, terms] = [chartCard(), chartCard(), chartCard()];
  const [byRound, byBytes] = [chartCard(AXES.round), chartCard(AXES.bytes)];
  const node = element(
    'div.run',
    [parts.title, parts.join, parts.tiles, element('div.columns', loss, score), element('div.columns', byRound, byBytes), terms],
    [parts.devices, parts.timeline, element('div.columns', parts.links, parts.events), parts.clients, parts.classes],
  );
  const named = (curves = {}) => Object.entries(curves).map(([label, curve]) => ({ label, curve }));
  node.show = (run, link) => {
    const order = deviceOrder(run);
    const status = link === 'unreachable' ? link : run.status;
    const share = run.status === 'finished' ? 1 : run.step / (run.steps || Infinity);
    parts.title.show({ name: run.name, status, text: notice(run, link), emulated: run.emulated, phase: run.phase, share });
    const isAbsent = ([name]) => ['awaited', 'lost', 'left'].includes(run.devices[name]?.state ?? 'awaited');
    parts.join.show(Object.entries(run.join_links ?? {}).filter(isAbsent));
    parts.tiles.show(tilesOf(run, link));
    const { scores } = run.curves;
    const main = mainScore(scores) ?? 'loss';
    loss.show('Loss', 'loss', [{ label: 'training', curve: run.curves.loss, band: true }, ...named(scores.loss)]);
    const scored = main === 'loss' ? [] : named(scores[main]).map((series, i) => ({ ...series, style: i + 1 }));
    score.show(capital(scoreName(main)), main, scored);
    const { rounds = {} } = run.curves;
    byRound.show(capital(scoreName(main)), main, roundSeries(rounds, main));
    byBytes.show(capital(scoreName(main)), main, [{ label: 'all data', curve: overBytes(rounds[main], rounds.bytes) }]);
    terms.show('Loss terms', 'loss', named(run.curves.terms));
    parts.devices.show({ order, devices: run.devices, bottleneck: run.bottleneck, expected: run.plan.bottleneck });
    parts.timeline.show({ order, timeline: run.timeline });
    parts.links.show(run.links);
    parts.events.show({ events: run.events, earlier: run.earlier_events });
    parts.classes.show(run.classes);
    parts.clients.show(run.clients);
  };
  return node;
}
