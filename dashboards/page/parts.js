// Elements and numbers. Text from a run enters the page only as text nodes, never as markup.

/** `what` is "tag.class.class". Children that are false, null or undefined are left out. */
function element(what, ...children) {
  const [tag, ...classes] = what.split('.');
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

const heading = (title, note) => element('h2', title, note ? element('small', note) : null);
const card = (title, note, ...children) => element('section.card', heading(title, note), ...children);

function bar(share) {
  const filled = element('div');
  filled.style.width = `${100 * Math.min(1, share)}%`;
  return element('div.bar', filled);
}

/** `kinds` has a class for each column: r for numbers, w for text that may break anywhere, or l. */
function table(kinds, header, rows) {
  const row = (tag, cells) => element('tr', cells.map((cell, i) => element(`${tag}.${kinds[i]}`, cell)));
  return element('div.scroll', element('table', row('th', header), rows.map((cells) => row('td', cells))));
}

/** A place whose content is made again only when its data changes, and keeps its scrolling. */
function slot(name, make) {
  const node = element(`div.part-${name}`);
  let shown;
  node.show = (data) => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const scrolling = () => node.querySelector('.scroll, .devices');
    const { scrollTop = 0, scrollLeft = 0 } = scrolling() ?? {};
    const content = make(data);
    node.hidden = !content;
    node.replaceChildren(content || '');
    if (scrollTop || scrollLeft) scrolling()?.scrollTo(scrollLeft, scrollTop);
  };
  return node;
}

const NONE = '–';
const count = (value) => (value == null ? NONE : Math.round(value).toLocaleString('en'));
const percent = (share, digits = 2) => (share == null ? NONE : `${(100 * share).toFixed(digits)}%`);

function figure(value, digits = 4) {
  if (value == null) return NONE;
  return Math.abs(value) >= 100 && Math.abs(value) < 1e9 ? count(value) : value.toPrecision(digits);
}

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${(value / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

function duration(seconds) {
  if (seconds == null) return NONE;
  return seconds < 1 ? `${figure(1000 * seconds, seconds < 0.001 ? 2 : 3)} ms` : `${figure(seconds, 3)} s`;
}

function clock(seconds) {
  const whole = Math.round(seconds);
  const two = (value) => String(value % 60).padStart(2, '0');
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes}:${two(whole)}` : `${Math.floor(minutes / 60)}:${two(minutes)}:${two(whole)}`;
}

const isShare = (score) => /(accuracy|agreement|sensitivity|specificity)$/.test(score);
const scoreText = (score, value, digits) => (isShare(score) ? percent(value) : figure(value, digits));
const scoreName = (score) => ({ map: 'mAP', f1: 'F1', roc_auc: 'ROC AUC' })[score] ?? score.replaceAll('_', ' ');
const capital = (text) => (text === 'mAP' ? text : text[0].toUpperCase() + text.slice(1));

/** The score that says most about a model, of those that it has. */
function mainScore(scores) {
  return ['map', 'accuracy', 'mean_absolute_error', 'perplexity', 'agreement', 'loss'].find((score) => score in scores);
}

const TONES = {
  good: ['running', 'finished', 'working', 'recovered'],
  warn: ['waiting', 'awaited', 'interrupted', 'bottleneck', 'rebalancing', 'late', 'left', 'refused'],
  bad: ['failed', 'stopped', 'lost', 'stalled', 'checkpoint_failed', 'unreachable'],
};
const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? '';
const badge = (word) => element(`span.badge.${tone(word)}`, word);
