// The figures that the page shows while its device works.

const show = (id, text) => (document.getElementById(id).textContent = text);
const count = (value) => value.toLocaleString('en');
const NONE = '–';

function size(bytes) {
  const unit = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1024)) / 10));
  const value = bytes / 1024 ** unit;
  return `${value.toFixed(value < 10 ? 1 : 0)} ${['', 'KiB', 'MiB', 'GiB'][unit]}`;
}

export class WorkView {
  /** The last few steps that were seen, each with its time. */
  #recent = [];
  /** Pairs of a step and a smoothed loss. */
  #losses = [];
  #steps = 0;
  /** The bytes of earlier stays, and of this one. */
  #earlier = { sent: 0, received: 0 };
  #now = { sent: 0, received: 0 };

  constructor() {
    for (const id of ['pace', 'loss']) show(id, NONE);
    show('layers', 'getting ready');
  }

  showUsage({ sent, received }) {
    this.#now = { sent, received };
    for (const id of ['sent', 'received']) show(id, size(this.#earlier[id] + this.#now[id]));
  }

  showStanding({ layers, step, steps, loss }) {
    show('layers', layers.replaceAll(' .. ', ' to ') || 'nothing just now');
    this.#steps = steps;
    this.#showProgress(step);
    if (step === 0 || step === this.#recent.at(-1)?.step) return;
    this.#recent = [...this.#recent.slice(-20), { step, ms: performance.now() }];
    const [first, last] = [this.#recent[0], this.#recent.at(-1)];
    const pace = (1000 * (last.step - first.step)) / (last.ms - first.ms);
    if (pace > 0) show('pace', pace < 1 ? `${(1 / pace).toFixed(1)} s each` : `${pace.toFixed(pace < 10 ? 1 : 0)} / s`);
    if (loss === null) show('loss', 'withheld');
    else if (Number.isFinite(loss)) this.#addLoss(step, loss);
  }

  /** A stay has ended. */
  rest(hasFinished) {
    for (const id of ['sent', 'received']) this.#earlier[id] += this.#now[id];
    this.#now = { sent: 0, received: 0 };
    this.#recent = [];
    show('pace', NONE);
    show('layers', 'nothing just now');
    if (hasFinished) this.#showProgress(this.#steps);
  }

  #showProgress(step) {
    if (this.#steps === 0) return;
    document.getElementById('progress').value = step / this.#steps;
    show('step', `Step ${count(step)} of ${count(this.#steps)}`);
    show('share', `${Math.floor((100 * step) / this.#steps)}%`);
  }

  #addLoss(step, loss) {
    const MOST_POINTS = 400;
    const smoothed = 0.7 * (this.#losses.at(-1)?.[1] ?? loss) + 0.3 * loss;
    this.#losses = this.#losses.filter(([known], i, all) => known < step && (all.length < MOST_POINTS || i % 2 === 0));
    this.#losses.push([step, smoothed]);
    show('loss', smoothed.toPrecision(3));
    const values = this.#losses.map(([, value]) => value);
    const [low, high, first] = [Math.min(...values), Math.max(...values), this.#losses[0][0]];
    const place = ([at, value]) => `${(300 * (at - first)) / (step - first || 1)},${(70 * (high - value)) / (high - low || 1)}`;
    document.getElementById('curve').setAttribute('points', this.#losses.map(place).join(' '));
  }
}
