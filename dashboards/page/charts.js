// Curves over steps, drawn by Chart.js in the page's colours.

const PALETTE = ['blue', 'orange', 'green', 'purple', 'red', 'teal'];
const darkMode = matchMedia('(prefers-color-scheme: dark)');

function colour(name) {
  const value = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return value.length === 4 ? value.replace(/\w/g, '$&$&') : value;
}

/** A series is {label, curve, style, band}. Series with one `style` look alike, and `band` draws the extremes. */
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

function chartOptions(score, series) {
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
      x: { type: 'linear', min: 0, ...axis({ precision: 0 }) },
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
          title: (items) => (items.length > 0 ? `step ${count(items[0].parsed.x)}` : ''),
          label: (item) => `${item.dataset.label}: ${scoreText(score, item.parsed.y)}`,
        },
      },
    },
  };
}

/** A card that stays hidden until it has something to draw. */
function chartCard() {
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
    node.firstChild.replaceWith(heading(title, merged ? `by step, in means of ${count(merged)}` : 'by step'));
    canvas.setAttribute('aria-label', `${title} by step`);
    chart ??= new Chart(canvas, { type: 'line' });
    chart.data.datasets = datasetsOf(series);
    chart.options = chartOptions(score, series);
    chart.update();
  };
  darkMode.addEventListener('change', () => last && node.show(...last));
  return node;
}
