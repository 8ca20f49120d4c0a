// The report of `baton audit`: for each cut its figures, and samples beside what was rebuilt of them.

/** A picture has `width` and RGB `pixels`. Any other sample is text. */
function sampleView(sample) {
  if (typeof sample === 'string') return element('p', sample);
  const canvas = Object.assign(element('canvas'), { width: sample.width, height: sample.pixels.length / 3 / sample.width });
  const image = new ImageData(canvas.width, canvas.height);
  image.data.forEach((_, i) => (image.data[i] = i % 4 === 3 ? 255 : sample.pixels[i - Math.floor(i / 4)]));
  canvas.getContext('2d').putImageData(image, 0, 0);
  return canvas;
}

/** What the decoder achieves, and what guessing does. */
function leakCells(input) {
  if (!input) return ['not measured', NONE];
  if ('tokens_recovered' in input) return [`${percent(input.tokens_recovered, 1)} of tokens`, percent(input.tokens_guessed, 1)];
  if ('psnr_db' in input) return [`${input.psnr_db.toFixed(1)} dB`, `${input.guess_psnr_db.toFixed(1)} dB`];
  return [`error ${figure(input.error, 3)}`, figure(input.guess_error, 3)];
}

function auditView(name, audit) {
  const leaks = audit.cuts.flatMap((cut) => Object.entries(cut.inputs).map(([field, input]) => ({ cut, field, input })));
  const place = (cut) => `${cut.after}${cut.is_used ? " (the run's)" : ''}`;
  const rows = leaks.map(({ cut, field, input }) => [
    place(cut), field, ...leakCells(input), figure(cut.labels?.auc_by_norm, 2), figure(cut.labels?.auc_by_direction, 2),
    input?.weak_because ? `weak: ${input.weak_because}` : '',
  ]);
  const examples = ({ cut, field, input }) =>
    card(`After ${place(cut)}`, `${field}: each original, and below it what was rebuilt`,
      element('div.pairs', input.examples.map((pair) => element('div', pair.map(sampleView)))));
  return [
    element('h1', `What the cuts of ${name} reveal`),
    element('p.notice.warn', 'These figures are a lower bound: a better attack may learn more. This page holds samples, so keep it with the data.'),
    card('Cuts', `from ${count(audit.known_samples)} known samples, tested on ${count(audit.tested_samples)} others. An AUC of 0.5 is guessing`,
      table('wwrrrrl', ['cut after', 'field', 'rebuilt', 'by guessing', 'label AUC by norm', 'by direction', ''], rows)),
    ...leaks.filter(({ input }) => input).map(examples),
  ];
}
