// Loads the agent's WebAssembly and drives it. agent/web/bindings.cpp is the other side.

const tell = (kind, details, transfer = []) => postMessage({ kind, ...details }, transfer);
const say = (line) => tell('say', { line });
const PICKED = '/picked';

/** Resolves to the module, and to what the agent must know of this device. */
let loading;
let stay;
let wantsStop = false;
/** False while the state folder holds something that the browser would not store. */
let isStored = true;
let wake = () => {};
const sockets = new Map();
let socketCount = 0;

function openSocket() {
  const id = ++socketCount;
  const socket = {
    incoming: [],
    isClosed: false,
    receive: () => socket.incoming.shift(),
    hasEnded: () => socket.isClosed && socket.incoming.length === 0,
    send(view) {
      const { buffer } = view.slice();
      tell('send', { id, bytes: buffer }, [buffer]);
    },
    close() {
      sockets.delete(id);
      tell('close', { id });
    },
  };
  sockets.set(id, socket);
  tell('open', { id });
  return socket;
}

// A timer waits for at least 4 ms. A message to oneself only lets the other messages in.
const loopback = new MessageChannel();
loopback.port1.onmessage = () => wake();

function pause(ms) {
  let timer;
  return new Promise((done) => {
    wake = done;
    if (ms > 0) timer = setTimeout(done, ms);
    else loopback.port2.postMessage(null);
  }).then(() => clearTimeout(timer));
}

/** Between the state folder, which is in memory, and the browser's storage. Resolves to the failure, if any. */
const synchronize = ({ FS }, reads) => new Promise((done) => FS.syncfs(reads, done));

const inside = (FS, folder) =>
  FS.analyzePath(folder).exists ? FS.readdir(folder).filter((name) => !name.startsWith('.')).map((name) => `${folder}/${name}`) : [];

/** A large store takes seconds, during which the heartbeats must go on. */
async function storeWhileStaying(agent) {
  const timer = setInterval(() => stay.keepAlive(), 50);
  const failure = await synchronize(agent, false);
  clearInterval(timer);
  return failure;
}

/** Returns why the stay must end, if it must: the run may not count on kept weights that a reload would lose. */
function judgeStore({ FS }, state, failure) {
  if (!failure) return null;
  const why = `The browser stores nothing more for this page (${failure.name ?? failure})`;
  if (inside(FS, `${state}/shares`).some((run) => inside(FS, run).length > 0))
    return `${why}, so it cannot keep its weights. Free some space, and tap Join.`;
  tell('warn', { text: `${why}, so do not reload it.` });
  return null;
}

/** The files of the newest run that has left a final model or answers here. */
function offerResults({ FS }, state) {
  const isResult = (path) => FS.isFile(FS.stat(path).mode) && !path.endsWith('/log.jsonl');
  const byRun = inside(FS, `${state}/runs`).map((run) => [...inside(FS, run), ...inside(FS, `${run}/answers`)].filter(isResult));
  const time = (paths) => Math.max(...paths.map((path) => FS.stat(path).mtime));
  const newest = byRun.filter((paths) => paths.length > 0).sort((a, b) => time(b) - time(a))[0] ?? [];
  const files = newest.map((path) => new File([FS.readFile(path)], path.split('/').pop()));
  tell('results', { files, time: time(newest) });
}

async function load({ name, build }) {
  const { default: instantiate } = await import(`./${build.module}.js`);
  // A back end that is being timed has helpers of its own, beside those of the one that trains.
  const agent = await instantiate({ helpers: 2 * (build.threads - 1), print: say, printErr: say });
  // The folder also names the database, so that each device has its own.
  const state = `/baton-${encodeURIComponent(name)}`;
  agent.FS.mkdir(state);
  agent.FS.mkdir(PICKED);
  agent.FS.mount(agent.FS.filesystems.IDBFS, {}, state);
  await synchronize(agent, true);
  offerResults(agent, state);
  const { cases, wrong } = agent.checkCases();
  say(`the build '${build.module}' on ${build.browser}: ${cases - wrong.length} of ${cases} operator cases have the common bits`);
  if (wrong.length > 0) say(`so the run will not be exact; these differ: ${wrong.join(', ')}`);
  return { agent, device: { ...build, name, state, hasCommonArithmetic: wrong.length === 0 } };
}

/** Returns the folders in which the experiment's paths are looked for: any that was picked, and the one around it. */
function mountPicked({ FS }, picked) {
  FS.mount(FS.filesystems.WORKERFS, { blobs: picked.map(({ path, file }) => ({ name: path, data: file })) }, PICKED);
  const folders = new Set(picked.filter(({ path }) => path.includes('/')).map(({ path }) => `${PICKED}/${path.split('/')[0]}`));
  return picked.length > 0 ? [...folders, PICKED] : [];
}

async function join({ token, picked }) {
  wantsStop = false;
  const { agent, device } = await loading;
  // Another tab may have trained since this one was loaded, and a store would put the older files back.
  if (isStored) await synchronize(agent, true);
  stay = new agent.Stay({
    ...device,
    token,
    data: mountPicked(agent, picked),
    openSocket,
    onUsage: (isAdmitted, sent, received) => tell('usage', { isAdmitted, sent, received }),
    onStanding: (layers, step, steps, loss) => tell('standing', { layers, step, steps, loss }),
  });
  let next = stay.turn();
  if (wantsStop) stay.stop();
  while (!next.ended) {
    const failure = next.stores && judgeStore(agent, device.state, await storeWhileStaying(agent));
    await pause(next.waitMs);
    next = failure ? { ended: true, failure } : stay.turn();
  }
  stay.delete();
  stay = null;
  agent.FS.unmount(PICKED);
  isStored = !(await synchronize(agent, false));
  offerResults(agent, device.state);
  tell('ended', { failure: next.failure });
}

const crash = (failure) => tell('crashed', { failure: String(failure?.message ?? failure) });

const FROM_PAGE = {
  load: (message) => (loading = load(message)).catch(crash),
  join: (message) => join(message).catch(crash),
  stop() {
    wantsStop = true;
    stay?.stop();
  },
  received: ({ id, bytes }) => sockets.get(id)?.incoming.push(new Uint8Array(bytes)),
  closed: ({ id }) => sockets.has(id) && (sockets.get(id).isClosed = true),
};

onmessage = ({ data }) => {
  FROM_PAGE[data.kind](data);
  wake();
};
