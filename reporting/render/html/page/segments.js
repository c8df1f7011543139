// The map of the CUDA allocator's segments at a peak or an OOM. All bars share one scale, the request's too.

const FIRST_SEGMENTS = 16;

class SegmentPanel {
  constructor() { this.node = el("section.panel", {id: "segments", hidden: ""}); }

  /** Shows one of a track's maps. The choice stays in place while the map under it changes. */
  show(run, track, index) {
    this.node.hidden = track.maps.length === 0;
    if (this.node.hidden) return;
    const body = el("div");
    const names = track.maps.map((map) => (map.requested === null ? "At the peak" :
      `At the OOM for ${formatBytes(map.requested)}, ${formatTime(map.time)}`));
    const draw = (chosen, limit = FIRST_SEGMENTS) => fill(body, this.drawMap(run, track.maps[chosen], limit, () => draw(chosen, Infinity)));
    fill(this.node, el("div.bar", null, el("h2", null, `Segments of ${track.device}`),
                       (names.length > 3 ? menu : choice)("Moment of the map", names, index, draw)), body);
    draw(index);
  }

  drawMap(run, map, limit, showAll) {
    const {segments} = map;
    const scale = largest([map.requested ?? 0, ...segments.map((segment) => segment.bytes)]);
    const held = new Map();
    for (const [, bytes, site] of segments.flatMap((segment) => segment.blocks)) {
      if (site >= 0) held.set(site, (held.get(site) ?? 0) + bytes);
    }
    const top = [...held.keys()].sort((a, b) => held.get(b) - held.get(a)).slice(0, SERIES_COLOURS);
    const colourOf = (site) => (top.includes(site) ? siteColour(top.indexOf(site)) : REST_COLOUR);

    const drawSegment = (segment) => el("div.segment", {style: `width: ${100 * segment.bytes / scale}%`},
      segment.blocks.map(([offset, bytes, site, count]) => el("span", {
        style: `left: ${100 * offset / segment.bytes}%; width: ${100 * bytes / segment.bytes}%; background: var(${colourOf(site)})`,
        ...tooltip.on(() => [el("b", null, `${formatBytes(bytes)} in ${plural(count, "block")}`),
          site >= 0 && [el("div", null, siteLabel(run.sites[site])), el("code", null, run.sites[site].source)]]),
      })));
    const poolName = (pool) => `the ${pool.origin} ${siteLabel(run.sites[pool.site], shortPlace)}`;
    const keptFor = (segment) => (segment.pool !== undefined ? ` for ${poolName(map.pools[segment.pool])}` :
      segment.stream !== undefined ? ` for stream 0x${segment.stream.toString(16)}` : "");
    const left = segments.length - limit;
    return [
      el("p", null, bytesNode(map.reserved, "b.reserved"), ` reserved in ${plural(map.count, "segment")}, of which `,
         bytesNode(map.free, "b.free"), " is free. The largest free block is ", bytesNode(map.largest_free, "b.largest-free"), ".",
         map.requested > map.largest_free && map.requested <= map.free &&
           el("span.bad", null, " The request is smaller than what is free, but fits in no one piece.")),
      map.pools.map((pool) => el("p.pool", null, bytesNode(pool.reserved, "b"), ` is private to ${poolName(pool)}, and `,
                                 bytesNode(pool.free, "b"), " of that is free.")),
      el("div.segments", null,
         map.requested !== null && [el("b.bad.number", null, formatBytes(map.requested)),
           el("div.segment.request", {style: `width: ${100 * map.requested / scale}%`}), el("b.bad", null, "requested")],
         segments.slice(0, limit).map((segment) => [el("span.number", null, formatBytes(segment.bytes)), drawSegment(segment),
           el("span.muted.number", null, (segment.free ? `${formatBytes(segment.free)} free` : "full") + keptFor(segment))])),
      el("div.legend", null, top.map((site) => el("span", null, swatch(colourOf(site)), siteLabel(run.sites[site], shortPlace), bytesNode(held.get(site), "b"))),
         held.size > top.length && el("span", null, swatch(REST_COLOUR), "other sites"), el("span", null, el("span.swatch.free"), "free")),
      left > 0 && link(`Show ${plural(left, "more segment")}, each with no more free than these`, showAll),
      map.count > segments.length && el("p.note", null, `${plural(map.count - segments.length, "segment")} with less free space are counted above and not drawn.`),
    ];
  }
}
