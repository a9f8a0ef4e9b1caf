import {get, jobPath, post} from './api.js';
import {getReport, reportCard} from './bench.js';
import {confirm} from './dialog.js';
import {h} from './dom.js';
import {between, bytes, clock, count, duration, plural, sum} from './format.js';
import {jobBrowser} from './jobs.js';
import {LogPane} from './log.js';
import {arrayBar, arrayCounts, badge, card, facts, heading, jobLink, joined, nodeLink, notice, table} from './parts.js';

// A gang of thousands shows this many ranks, with any that failed first.
const mostRanks = 256;

export function jobDetail(app, id) {
  const elements = jobBrowser(app, jobPath(id), {array: id}), log = new LogPane(id);
  let report;
  return {
    title: 'Job ' + id,
    close: () => log.close(),
    async load() {
      const {now, job} = await get(jobPath(id));
      if (job.kind === 'bench' && job.state === 'succeeded' && !job.array && !report?.figures) {
        report = await getReport(id);
      }
      return {now, job, page: job.array && await elements.load()};
    },
    render: ({now, job, page}) => [
      heading([h('a.crumb', {href: '#/jobs'}, 'Jobs'), h('span.id', job.id), h('bdi', {id: 'job-name'}, job.name)],
        badge(job.state), h('.actions', !job.ended && cancelButton(app, job))),
      verdict(job),
      summary(job, now),
      page && card('Elements', elements.chips(page), h('.inset', arrayBar(job.array)), h('.tall', elements.table(page))),
      report && reportCard(id, 'Results', report),
      log.card(job),
      h('.pair', job.ranks.length > 0 && ranks(job), job.history.length > 0 && attempts(job, now), job.timings.length > 0 && timings(job)),
    ],
  };
}

function verdict(job) {
  if (!job.reason) return false;
  const title = {queued: 'Why it waits', failed: 'Why it failed', cancelled: 'Why it ended'}[job.state] ?? 'What is happening';
  const {failure} = job, untold = failure && !job.reason.includes(failure.message);
  const last = () => failure.rank < 0 ? 'An earlier attempt was stopped' : `The last failure was of rank ${failure.rank} on node ${failure.node}`;
  return notice({failed: 'bad', running: job.array ? 'plain' : 'warn'}[job.state] ?? 'plain', title,
    job.reason + (untold ? `\n${last()}: ${failure.message}` : ''));
}

function summary(job, now) {
  const gpus = sum(job.grants, grant => grant.gpus.length), [parent, element] = job.id.split('.');
  return facts([
    ['User', h('bdi', job.user)],
    ['Kind', job.kind],
    ['Array', element && jobLink(parent)],
    ['Elements', job.array && arrayCounts(job.array)],
    ['Size', job.ranks.length > 0 && [plural(job.ranks.length, 'rank'), plural(job.grants.length, 'node'), gpus && plural(gpus, 'GPU')].filter(Boolean).join(' · ')],
    ['Attempt', job.attempt || null],
    ['Priority', job.priority || null],
    ['Submitted', clock(job.submitted)],
    ['Ended', job.ended && clock(job.ended)],
    ['Waiting', !job.started && !job.ended && between(job.submitted, now)],
    ['Run time', job.started && between(job.started, job.ended ?? now) + (job.time_limit ? ` of ${duration(job.time_limit / 1e6)}` : '')],
    ['Exit code', job.exit_code],
  ]);
}

function share(grant, device) {
  const gpu = grant?.gpus[device.split(':')[1]];
  if (!gpu) return grant && `${plural(grant.cpus, 'slot')} · ${bytes(grant.memory)} on its node`;
  return gpu.whole ? 'whole GPU' : [bytes(gpu.memory), plural(gpu.streams, 'stream'), gpu.sms && `${gpu.sms} SMs`].filter(Boolean).join(' · ');
}

function ranks(job) {
  const grants = new Map(job.grants.map(grant => [grant.node, grant]));
  const blamed = rank => job.state === 'failed' && job.failure?.rank === rank.rank && Boolean(rank.exit_code);
  const weight = rank => blamed(rank) ? 2 : rank.exit_code ? 1 : 0;
  const shown = job.ranks.length > mostRanks ? [...job.ranks].sort((a, b) => weight(b) - weight(a)).slice(0, mostRanks) : job.ranks;
  return card('Ranks', shown.length < job.ranks.length && `${mostRanks} of ${count(job.ranks.length)}`, h('.tall', table([
    ['Rank', 'number', rank => rank.rank],
    ['Node', '', rank => nodeLink(rank.node)],
    ['Device', '', rank => rank.device],
    ['Share', 'prose spare', rank => share(grants.get(rank.node), rank.device)],
    ['PID', 'number spare', rank => rank.pid || null],
    ['Exit', 'number', rank => blamed(rank) ? h('span.badge', {'data-state': 'failed'}, `${rank.exit_code}, the cause`) : rank.exit_code],
  ], shown)));
}

function attempts(job, now) {
  const nodes = job.grants.map(grant => grant.node);
  const latest = {attempt: job.attempt, started: job.started, ended: job.ended ?? now, nodes: nodes.slice(0, 4), node_count: nodes.length};
  return card('Attempts', job.history[0].attempt > 0 && 'the latest', table([
    ['Attempt', 'number', past => past.attempt],
    ['Nodes', 'name', past => past.nodes.length ? [joined(past.nodes.map(nodeLink), ', '), past.node_count > past.nodes.length && ` +${past.node_count - past.nodes.length}`] : null],
    ['Run time', 'number run-time', past => past.started && between(past.started, past.ended)],
    ['Outcome', 'prose', past => past === latest ? badge(job.state) : h('span', {title: past.reason}, past.reason)],
  ], [...job.history, latest].reverse()));
}

function timings(job) {
  return card('Where rank 0 spent its time', null, table([
    ['Phase', 'prose', timing => `${timing.phase} ${timing.name ?? ''}`],
    ['Calls', 'number', timing => count(timing.calls)],
    ['Time', 'number', timing => duration(timing.time / 1e6)],
  ], job.timings));
}

function cancelButton(app, job) {
  const another = job.user !== app.session?.user;
  const tick = (name, words, required) => h('label.tick', h('input', {type: 'checkbox', name, required}), words);
  return h('button.danger', {id: 'cancel', onclick: () => confirm({
    title: `Cancel job ${job.id}?`, verb: 'Cancel job', danger: true,
    text: job.array ? 'All its elements are stopped.' : job.started ? 'Its ranks get SIGTERM, and SIGKILL once its grace is over.' : 'It leaves the queue.',
    fields: [job.started && tick('kill', 'Kill it at once, with no grace'), another && tick('force', `Cancel it although it belongs to ${job.user}`, true)],
    act: form => post(jobPath(job.id) + '/cancel', {force: form.has('force'), kill: form.has('kill')}).then(app.refresh),
  })}, 'Cancel job');
}
