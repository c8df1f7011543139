// The page of `diff` and `check`: the verdict, the peaks, the sites that changed, and both timelines on one scale.

const NO_TRACE = "A baseline or a saved report holds no times, so this side has no timeline. Its peak is the line across the other. " +
  "To draw it, give diff the run itself, or check --baseline-run RUN.";

/** The run's tracks that a compared peak can belong to, the likeliest first. */
function tracksFor(run, peak, bytes) {
  const choices = run.processes.flatMap((process) => process.tracks.filter((t) => t.device === peak.device && t.timeline).map((track) => ({process, track})));
  const rank = ({process, track}) => [process.label === peak.process, track.regions.some((r) => r.name === peak.region),
                                      track.gated_bytes === bytes, !process.worker, track.peak_bytes];
  return sortByRank(choices, rank);
}

/** One run's half of the page. */
class Side {
  constructor(name, run, onSelect) {
    Object.assign(this, {name, run});
    this.timeline = new Timeline({height: 170, onSelect: (series, moment) => onSelect(series, moment, name)});
    this.heading = el("div.bar");
    this.absent = el("p.muted");
    this.node = el("section.panel", {id: name.toLowerCase()}, this.heading, this.timeline.node, this.absent);
  }

  async show(choices, index, options) {
    const chosen = this.chosen = choices[index];
    const series = chosen && await Series.load(this.run, chosen.process, chosen.track);
    if (this.chosen !== chosen) return;
    fill(this.heading, el("h2", null, this.name),
         choices.length > 1 && menu(`${this.name} process`, choices.map(({process}) => processLabel(this.run, process)), index,
                                    (next) => this.show(choices, next, options).then(() => this.heading.querySelector("select").focus())),
         el("code.grow.clip.muted", null, this.run?.command), series && this.timeline.controls);
    this.timeline.node.hidden = !series;
    fill(this.absent, !series && (this.run ? "This run has no tensors on that device." : NO_TRACE));
    Object.assign(this.timeline.options, options);
    if (series) this.timeline.show(series);
    if (series && chosen.track.at) this.timeline.goTo(lastAtMost(series.start, chosen.track.at.time));
  }
}

function changeColumns() {
  const growth = (row) => row.new_bytes - row.old_bytes;
  return [
    {title: "Change", width: "110px", number: true, key: (row) => Math.abs(growth(row)),
     cell: (row) => row.has_old !== false && row.has_new !== false && bytesNode(growth(row), growth(row) > 0 ? "b.bad" : growth(row) < 0 ? "b.good" : "span.muted", formatChange(growth(row)))},
    {...bytesColumn("Old", (row) => row.old_bytes), cell: (row) => row.has_old !== false && bytesNode(row.old_bytes)},
    {...bytesColumn("New", (row) => row.new_bytes), cell: (row) => row.has_new !== false && bytesNode(row.new_bytes)},
  ];
}

async function showComparison(root, comparison, runs) {
  const moment = new MomentPanel();
  const sides = ["Old", "New"].map((name, i) => new Side(name, runs[i], (series, at) => {
    moment.node.hidden = false;
    moment.showMoment(series, at, `${name}: `);
  }));
  const title = el("h2");
  const changes = new Table([...changeColumns(), textColumn("Site", (row) => siteLabel(row.site), "22%"),
                             textColumn("Function", (row) => row.site.function, "14%"), sourceColumn((row) => row.site),
                             textColumn("Tensors", (row) => row.tensors, "24%")],
                            {name: "Changes", sortBy: 0, limit: 8, empty: "Every site holds what it held."});
  let current;
  const peaks = new Table([
    {title: comparison.moments ? "Alive on" : "Peak of", key: (row) => row.label, cell: (row) => link(row.label, () => choose(row))}, ...changeColumns(),
    {title: "", width: "84px", cell: (row) => el(row.verdict === "failed" ? "b.bad" : "span.muted", null, row.verdict)},
  ], {name: "Peaks", limit: 6, chosen: (row) => row === current});

  async function choose(peak) {
    current = peak;
    const focused = [...peaks.body.querySelectorAll("button")].indexOf(document.activeElement);
    peaks.show(comparison.peaks);
    peaks.body.querySelectorAll("button")[focused]?.focus();
    fill(title, comparison.moments ? `${comparison.moments}: sites that changed on ${peak.label}` : `Sites that changed at the peak of ${peak.label}`);
    changes.show(peak.changes);
    moment.node.hidden = true;
    const figures = [peak.old_bytes, peak.new_bytes];
    const choices = runs.map((run, i) => (run ? tracksFor(run, peak, figures[i]) : []));
    const ceiling = largest(choices.flat().map(({track}) => Math.max(track.peak_bytes, track.reserved_peak_bytes)));
    for (const [i, side] of sides.entries()) {
      // The figure of a region, or of several processes together, is no level of a timeline.
      const own = choices[i][0]?.track;
      const comparable = !comparison.moments && peak.region === null && [own?.peak_bytes, own?.gated_bytes].includes(figures[i]) && figures[1 - i] > 0 && (i === 1 || !runs[1]);
      const rules = comparable ? [{bytes: figures[1 - i], label: `${i ? "old" : "new"} peak ${formatBytes(figures[1 - i])}`}] : [];
      if (current === peak) await side.show(choices[i], 0, {ceiling, rules});
    }
  }

  const tone = {failed: ".bad", passed: "", updated: ""}[comparison.outcome] ?? ".bad";
  fill(root, headerNode(`memtrace ${comparison.command}`, comparison.inputs, comparison.outcome && el(`span.tag${tone}`, {id: "outcome", style: "align-self: center"}, comparison.outcome)),
       el("div.summary.wide", null,
          el("section.panel", {id: "findings"}, el("h2", null, "Findings"),
             sentenceList(comparison.sentences.map(({tag, bad, message}) => ({tag, tone: bad ? "bad" : "quiet", content: message})))),
          el("section.panel", {id: "peaks"}, peaks.show(comparison.peaks))),
       comparison.peaks.length > 0 && [el("section.panel", {id: "changes"}, el("div.bar", null, title), changes.node),
                                       sides.map((side) => side.node), moment.node]);
  const [first] = sortByRank(comparison.peaks, (peak) => [peak.verdict === "failed", peak.region === null, Math.abs(peak.new_bytes - peak.old_bytes), peak.new_bytes]);
  if (first) await choose(first);
}
