// The page with which a device joins a run. The agent runs in worker.js. The WebSockets are here, because a worker
// that computes cannot serve them. All text from the link or the run enters the page as text, never as markup.
import { chooseBuild } from './device.js';
import { WorkView } from './work_view.js';

const link = new URLSearchParams(location.hash.slice(1));
const [name, token, reads] = [link.get('name'), link.get('token'), link.getAll('reads')];
const $ = (id) => document.getElementById(id);

/** For each state: the headline, the line below it, and the buttons. */
const STATES = {
  asking: ['Help to train a model', 'Nothing happens until you tap Join.', ['join']],
  joining: ['Joining…', 'Waiting for the run to answer.', ['leave']],
  working: ['Training', 'Keep this page open and in front.', ['pause', 'leave']],
  pausing: ['Handing over…', 'Its layers are passed on first.', ['leave']],
  leaving: ['Handing over…', 'Its layers are passed on first. Tap again to stop at once.', ['leave']],
  paused: ['Paused', 'This device is resting. Tap Join to go on.', ['join']],
  left: ['You have left', 'Thank you. You can close this page.', ['join']],
  finished: ['All done', 'The run needs nothing more. Thank you!', ['join']],
  failed: ['It has stopped', '', ['join']],
  unusable: ['This device cannot join', '', []],
};

let state;
/** The files, by their paths. */
const picked = new Map();
/** From the tap until the worker has stored all. */
let isStaying = false;
let isBusyElsewhere = false;
let worker;
let wakeLock;
const sockets = new Map();
const view = new WorkView();
/** Two tabs with one key would throw each other out of the run again and again. */
const otherTabs = new BroadcastChannel(`baton ${name}`);
const isInRun = () => STATES[state][2].includes('leave');

function enter(next, failure = '') {
  state = document.body.dataset.state = next;
  const [headline, status, buttons] = STATES[state];
  $('headline').textContent = headline;
  $('status').textContent = status;
  document.title = `${headline} · Baton`;
  $('failure').hidden = !failure;
  $('failure').textContent = failure;
  for (const id of ['join', 'pause', 'leave']) $(id).hidden = !buttons.includes(id);
  $('join').disabled = reads.length > 0 && picked.size === 0;
  $('join').classList.toggle('primary', state !== 'finished' && state !== 'left');
  $('request').hidden = state !== 'asking' && !(state === 'failed' && reads.length > 0);
  if (state === 'working') $('work').hidden = false;
  keepAwake();
}

/** The browser takes the lock away whenever the page is hidden. */
async function keepAwake() {
  const old = wakeLock;
  wakeLock = isInRun() && !document.hidden ? navigator.wakeLock?.request('screen').catch(() => null) : null;
  (await old)?.release();
}

function openSocket(id) {
  const address = new URL('agent', location.href);
  address.protocol = address.protocol.replace('http', 'ws');
  const socket = Object.assign(new WebSocket(address), { binaryType: 'arraybuffer', waiting: [] });
  socket.onopen = () => socket.waiting.splice(0).forEach((bytes) => socket.send(bytes));
  socket.onmessage = ({ data }) => worker.postMessage({ kind: 'received', id, bytes: data }, [data]);
  socket.onclose = () => worker.postMessage({ kind: 'closed', id });
  sockets.set(id, socket);
}

function offer({ files, time }) {
  const isEarlier = time < performance.timeOrigin;
  $('results-title').textContent = isEarlier ? `A model from ${new Date(time).toLocaleString()}` : 'The final model';
  for (const old of $('downloads').children) URL.revokeObjectURL(old.href);
  const links = files.map((file) =>
    Object.assign(document.createElement('a'), {
      href: URL.createObjectURL(file),
      download: file.name,
      textContent: `Download ${file.name}`,
    }),
  );
  $('downloads').replaceChildren(...links);
  $('results').hidden = files.length === 0;
}

function say(line) {
  const MOST_LINES = 200;
  $('details').hidden = false;
  $('log').textContent = [...$('log').textContent.split('\n'), line].filter(Boolean).slice(-MOST_LINES).join('\n');
}

const FROM_WORKER = {
  open: ({ id }) => openSocket(id),
  send({ id, bytes }) {
    const socket = sockets.get(id);
    if (socket.readyState === WebSocket.CONNECTING) socket.waiting.push(bytes);
    if (socket.readyState === WebSocket.OPEN) socket.send(bytes);
  },
  close({ id }) {
    sockets.get(id).close();
    sockets.delete(id);
  },
  say: ({ line }) => say(line),
  warn: ({ text }) => Object.assign($('warning'), { hidden: false, textContent: text }),
  results: offer,
  standing: (standing) => view.showStanding(standing),
  usage(usage) {
    view.showUsage(usage);
    if (state === (usage.isAdmitted ? 'joining' : 'working')) enter(usage.isAdmitted ? 'working' : 'joining');
  },
  ended({ failure }) {
    isStaying = false;
    enter(failure ? 'failed' : ({ pausing: 'paused', leaving: 'left' }[state] ?? 'finished'), failure);
    view.rest(state === 'finished');
  },
  crashed({ failure }) {
    worker.terminate();
    isStaying = false;
    for (const socket of sockets.values()) socket.close();
    enter('unusable', `${failure}. Reload the page to try again.`);
  },
};

function stop(next) {
  worker.postMessage({ kind: 'stop' });
  enter(next);
}

function pick({ target }) {
  for (const file of target.files) picked.set(file.webkitRelativePath || file.name, file);
  const tops = [...new Set([...picked.keys()].map((path) => path.split('/')[0]))];
  const count = picked.size > 1 ? ` (${picked.size.toLocaleString('en')} files)` : '';
  $('picked').textContent = `Chosen: ${tops.slice(0, 4).join(', ')}${tops.length > 4 ? ', …' : ''}${count}`;
  enter(state);
}

/** Any other tab of this device first hands over, and stores what it has. */
async function join() {
  enter('joining');
  do {
    isBusyElsewhere = false;
    otherTabs.postMessage('joining');
    await new Promise((done) => setTimeout(done, 150));
  } while (isBusyElsewhere && state === 'joining');
  if (state !== 'joining') return enter('left');
  isStaying = true;
  return worker.postMessage({ kind: 'join', token, picked: [...picked].map(([path, file]) => ({ path, file })) });
}

function hearOtherTab({ data }) {
  if (data === 'busy') isBusyElsewhere = true;
  if (data !== 'joining' || !isStaying) return;
  otherTabs.postMessage('busy');
  if (state === 'joining' || state === 'working') stop('leaving');
}

function start() {
  if (!name || !token) return enter('unusable', 'The link is not whole. Scan the code again, or copy all of the link.');
  const build = chooseBuild();
  if (!build) return enter('unusable', 'This browser is too old: it lacks WebAssembly with SIMD.');
  $('name').textContent = name;
  $('resources').textContent =
    `${build.threads === 1 ? 'one core' : `up to ${build.threads} cores`} and up to ${build.memoryBytes / 2 ** 30} GiB of memory`;
  $('plain').hidden = isSecureContext;
  $('no-data').hidden = reads.length > 0;
  $('own-data').hidden = $('pickers').hidden = reads.length === 0;
  $('reads').textContent = reads.join(', ');

  // It loads while the owner reads, and connects only after the tap.
  worker = new Worker('worker.js', { type: 'module' });
  worker.onmessage = ({ data }) => FROM_WORKER[data.kind](data);
  worker.onerror = (event) => FROM_WORKER.crashed({ failure: event.message ?? 'The agent could not be loaded' });
  worker.postMessage({ kind: 'load', name, build });

  $('folder').onchange = $('files').onchange = pick;
  $('join').onclick = join;
  $('pause').onclick = () => stop('pausing');
  $('leave').onclick = () => stop('leaving');
  otherTabs.onmessage = hearOtherTab;
  document.onvisibilitychange = keepAwake;
  return enter('asking');
}

onhashchange = () => location.reload();
start();
