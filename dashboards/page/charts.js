// Curves over steps, rounds or bytes, drawn by Chart.js in the page's colours.

const PALETTE = ['blue', 'orange', 'green', 'purple', 'red', 'teal'];
const darkMode = matchMedia('(prefers-color-scheme: dark)');

function colour(name) {
  const value = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return value.length === 4 ? value.replace(/\w/g, '$&$&') : value;
}

/** A series is {label, curve, style, band}. Series with one `style` look alike, and `band` draws `low` to `high`. */
function datasetsOf(series) {
  return series.flatMap(({ label, curve, style, band }, index) => {
    const look = style ?? index;
    const ink = colour(PALETTE[look % PALETTE.length]);
    const points = (values) => curve.x.map((x, i) => ({ x, y: values[i] }));
    const line = {
      label,
      data: points(curve.y),
      borderColor: ink,
      backgroundColor: ink,
      borderWidth: 1.6,
      order: band ? 1 : 0,
      borderDash: [[], [6, 3], [2, 2]][Math.floor(look / PALETTE.length) % 3],
      pointRadius: curve.x.length < 40 ? 2.5 : 0,
    };
    if (!band || !curve.low) return [line];
    const edge = { borderWidth: 0, pointRadius: 0, pointHoverRadius: 0, backgroundColor: `${ink}2b`, order: 2 };
    return [line, { ...edge, data: points(curve.low) }, { ...edge, data: points(curve.high), fill: '-1' }];
  });
}

/** What a chart's horizontal axis may count, and how a value of it reads. */
const AXES = {
  step: { name: 'step', text: (x) => `step ${count(x)}` },
  round: { name: 'round', text: (x) => `round ${count(x)}` },
  bytes: { name: 'bytes sent', text: (x) => bytes(x), ticks: { callback: (x) => bytes(x) } },
};

/** A curve over rounds, put over the bytes that had been sent by each. */
function overBytes(curve, sent) {
  if (!curve || !sent) return undefined;
  const byRound = new Map(sent.x.map((round, i) => [round, sent.y[i]]));
  const kept = (values) => values.filter((_, i) => byRound.has(curve.x[i]));
  return { x: kept(curve.x).map((round) => byRound.get(round)), y: kept(curve.y) };
}

/** The curve's value at `x`, on the straight line between its two nearest points. */
function valueAt(curve, x) {
  const after = curve.x.findIndex((own) => own >= x);
  if (curve.x[after] === x) return curve.y[after];
  const share = (x - curve.x[after - 1]) / (curve.x[after] - curve.x[after - 1]);
  return curve.y[after - 1] + share * (curve.y[after] - curve.y[after - 1]);
}

/** The mean of several curves where they all go, in a band of one standard deviation. Their points may differ. */
function meanCurve(all) {
  const curves = all.filter((curve) => curve?.x.length > 0);
  if (curves.length < 2) return curves[0];
  const from = Math.max(...curves.map((curve) => curve.x[0]));
  const to = Math.min(...curves.map((curve) => curve.x.at(-1)));
  const x = [...new Set([from, ...curves[0].x, to])].filter((own) => own >= from && own <= to);
  const values = x.map((own) => curves.map((curve) => valueAt(curve, own)));
  const sum = (terms) => terms.reduce((total, term) => total + term, 0);
  const y = values.map((own) => sum(own) / curves.length);
  const deviations = values.map((own, i) => Math.sqrt(sum(own.map((one) => (one - y[i]) ** 2)) / (curves.length - 1)));
  const edge = (side) => y.map((mean, i) => mean + side * deviations[i]);
  return { x, y, low: edge(-1), high: edge(1), merged: curves[0].merged };
}

function chartOptions(score, series, across) {
  const axis = (ticks) => ({
    grid: { color: colour('line'), borderColor: colour('line') },
    ticks: { color: colour('faint'), maxTicksLimit: 7, maxRotation: 0, ...ticks },
  });
  const labels = new Set(series.map(({ label }) => label));
  const isFirstOfItsLabel = (item, data) => data.datasets.findIndex((set) => set.label === item.text) === item.datasetIndex;
  return {
    animation: false,
    parsing: false,
    maintainAspectRatio: false,
    locale: 'en',
    interaction: { mode: 'nearest', axis: 'x', intersect: false },
    scales: {
      x: { type: 'linear', min: 0, ...axis({ precision: 0, ...across.ticks }) },
      y: axis(isShare(score) ? { callback: (value) => `${+(100 * value).toFixed(2)}%` } : {}),
    },
    plugins: {
      legend: {
        display: labels.size <= 12,
        align: 'end',
        onClick: null,
        labels: {
          color: colour('faint'),
          boxWidth: 14,
          boxHeight: 1,
          filter: (item, data) => item.text && isFirstOfItsLabel(item, data),
        },
      },
      tooltip: {
        filter: (item) => item.dataset.label,
        callbacks: {
          title: (items) => (items.length > 0 ? across.text(items[0].parsed.x) : ''),
          label: (item) => `${item.dataset.label}: ${scoreText(score, item.parsed.y)}`,
        },
      },
    },
  };
}

/** A card that stays hidden until it has something to draw. */
function chartCard(across = AXES.step) {
  const canvas = element('canvas');
  canvas.setAttribute('role', 'img');
  const node = element('section.card', element('h2'), element('div.chart', canvas));
  let chart;
  let shown;
  let last;
  node.show = (title, score, all) => {
    last = [title, score, all];
    const series = all.filter(({ curve }) => curve?.x.length > 0);
    const text = JSON.stringify([title, series, darkMode.matches]);
    node.hidden = series.length === 0;
    if (node.hidden || text === shown) return;
    shown = text;
    const { merged } = series[0].curve;
    node.firstChild.replaceWith(heading(title, `by ${across.name}${merged ? `, in means of ${count(merged)}` : ''}`));
    canvas.setAttribute('aria-label', `${title} by ${across.name}`);
    chart ??= new Chart(canvas, { type: 'line' });
    chart.data.datasets = datasetsOf(series);
    chart.options = chartOptions(score, series, across);
    chart.update();
  };
  darkMode.addEventListener('change', () => last && node.show(...last));
  return node;
}
