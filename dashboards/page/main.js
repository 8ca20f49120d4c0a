// Shows the report that the page holds, or else follows the run that serves it.

const root = document.querySelector('main');

function showReport(data) {
  const view = runView();
  const all = data.runs.length > 1 ? comparisonView(data) : null;
  const back = Object.assign(element('a', '← All runs'), { href: '#' });
  const show = () => {
    const run = data.runs[all ? Number(location.hash.slice(1)) - 1 : 0];
    document.title = `${run ? run.name : `${data.runs.length} runs`} · Baton`;
    root.replaceChildren(...(run ? [all && back, view] : [all]).filter(Boolean));
    run ? view.show(run, 'report') : all.show();
  };
  addEventListener('hashchange', show);
  show();
}

function follow() {
  const view = runView();
  let last;
  const ask = async () => {
    try {
      const answer = await fetch('state.json', { signal: AbortSignal.timeout(5000) });
      return await answer.json();
    } catch {
      return null;
    }
  };
  const refresh = async () => {
    const run = await ask();
    last = run ?? last;
    if (!last) root.replaceChildren(element('p.notice.bad', 'The run cannot be reached.'));
    if (last && !view.isConnected) root.replaceChildren(view);
    if (last) view.show(last, run ? 'live' : 'unreachable');
    if (run) document.title = `${run.name}: ${run.status === 'running' ? `step ${count(run.step)}` : run.status} · Baton`;
    // A run that cannot be reached may come back with --resume.
    if (!run || isGoing(run)) setTimeout(refresh, 1000);
  };
  refresh();
}

const embedded = JSON.parse(document.getElementById('data').textContent);
if (!embedded) follow();
else if (embedded.audit) root.replaceChildren(...auditView(embedded.name, embedded.audit));
else showReport(embedded);
