"use strict";
// Every string in the report may be the user's. Each becomes a text node, in `html`, and never markup.

const report = JSON.parse(document.getElementById("report").textContent);
const ROW = 20, LANE = 9, MAX_LANES = 10, MAX_KERNELS = 200;
const byId = (id) => document.getElementById(id);
const blocks = new Map(report.blocks.map((block) => [block.number, block]));
const state = { row: -1, forward: null, backward: null };

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function button(className, action, ...children) {
  return Object.assign(html("button", className, ...children), { onclick: action });
}

// New children for a pane. The focus stays with the button of the same name, or failing that in the pane.
function refill(pane, children) {
  const focused = pane.contains(document.activeElement) && document.activeElement;
  pane.replaceChildren(...children);
  if (focused) ([...pane.querySelectorAll("button")].find((x) => x.name === focused.name) ?? pane).focus({ preventScroll: true });
}

const named = (name, element) => Object.assign(element, { name });

function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

function scaled(amount, units) {
  const [unit, scale] = units.find(([, scale]) => amount >= scale) ?? units.at(-1);
  return `${Number((amount / scale).toPrecision(3))} ${unit}`;
}

const duration = (seconds) => scaled(seconds, [["s", 1], ["ms", 1e-3], ["us", 1e-6]]);
const size = (bytes) => scaled(bytes, [["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]]);
const slug = (name) => name.toLowerCase().replaceAll(" ", "-");
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b || 0), 0);

// A list of any length that has elements only for the rows in view.
class Rows {
  constructor(element, makeRow, makeOverlay) {
    Object.assign(this, { element, makeRow, makeOverlay, count: 0, sheet: html("div", ""), shown: new Map() });
    element.append(this.sheet);
    element.onscroll = () => this.fill();
    new ResizeObserver(() => this.fill()).observe(element);
  }

  reset(count) {
    this.count = count;
    this.sheet.style.height = `${count * ROW}px`;
    this.element.scrollTop = 0;
  }

  reveal(index) {
    const { scrollTop, clientHeight } = this.element;
    if (index >= 0 && (index * ROW < scrollTop || (index + 1) * ROW > scrollTop + clientHeight)) {
      this.element.scrollTop = (index - Math.floor(clientHeight / ROW / 3)) * ROW;
    }
  }

  draw() {
    this.shown.clear();
    this.sheet.replaceChildren();
    this.fill();
  }

  // A row that stays in view keeps its element, or a click or a selection that began on it would be lost.
  fill() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW) - 10, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / ROW) + 10, this.count);
    for (const [index, row] of this.shown) {
      if (index >= first && index < end) continue;
      this.shown.delete(index);
      row.remove();
    }
    for (let index = end - 1; index >= first; index--) {
      if (this.shown.has(index)) continue;
      this.shown.set(index, styled(this.makeRow(index), { top: `${index * ROW}px` }));
      this.sheet.insertBefore(this.shown.get(index), this.shown.get(index + 1) ?? null);
    }
    this.overlay?.remove();
    if (this.makeOverlay && first < end) this.sheet.append((this.overlay = this.makeOverlay(first, end)));
  }
}

// The source

const mostSeconds = largest(report.rows.map((row) => row.seconds));
const mostBytes = largest(report.rows.map((row) => row.nbytes));

const source = new Rows(byId("source"), (index) => {
  const row = report.rows[index];
  if (row.gap) return html("div", "row gap", "\u22ee");
  if (!("number" in row)) return html("div", "row file", row.file);
  const bar = (kind, share) => styled(html("i", kind), { width: `${100 * (share || 0)}%` });
  const element = html(
    "div", "row",
    html("span", "bars", bar("time", row.seconds / mostSeconds), bar("bytes", row.nbytes / mostBytes)),
    html("span", "number", String(row.number)),
    html("span", `mark ${report.findings.find((x) => x.row === index && x.kind !== "numpy")?.kind ?? ""}`),
    html("span", `mark ${row.inNumpy ? "numpy" : ""}`),
    html("span", "code", row.code),
  );
  if (row.place) {
    element.classList.add("ran");
    element.classList.toggle("chosen", index === state.row);
    element.classList.toggle("in-block", Boolean(state.forward?.rows.includes(index)));
    element.onclick = () => chooseRow(index);
  }
  return element;
});

// The width must not depend on which rows have elements, or the pane would lose its place sideways.
source.sheet.style.minWidth = `calc(${largest(report.rows.map((row) => row.code?.length))}ch + 142px)`;

byId("source").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  let index = state.row + step;
  while (report.rows[index] && !report.rows[index].place) index += step;
  if (report.rows[index]) chooseRow(index);
};

function drawLine() {
  const row = report.rows[state.row];
  if (!row) return refill(byId("line"), [html("p", "dim", "Choose a line, an operation or a kernel.")]);
  const own = forwards.filter((block) => block.rows.includes(state.row)).slice(0, 12);
  const link = (block) => named(block.number, button("", () => chooseBlock(block), `Block ${block.number}`));
  refill(byId("line"), [
    html("h3", "", row.place, ...own.map(link)),
    html("div", "figures", ...row.figures.map(([name, x]) => html("span", "", html("b", "", x), html("span", "dim", name)))),
    ...row.events.map(([time, words]) => html("p", "event", html("b", "", time), html("span", "", words))),
  ]);
}

// The graphs: a row for each node, in order. A value runs down a lane from its node to its last reader.

function laidOut(block) {
  const nodes = block.nodes.map(([name, call, type, kind, row, reads, saved], index) => (
    { name, call, type, kind, row, reads, saved, last: index }
  ));
  nodes.forEach((node, index) => node.reads.forEach((read) => (nodes[read].last = index)));
  const busyUntil = [];
  nodes.forEach((node, index) => {
    const freed = node.reads.map((read) => nodes[read].lane).filter((lane) => busyUntil[lane] === index);
    const lane = freed.length ? Math.min(...freed) : busyUntil.findIndex((until) => until < index);
    // The last lane is shared by all the values that find no other, and their edges are left out.
    node.lane = Math.min(lane < 0 ? busyUntil.length : lane, MAX_LANES);
    if (node.lane < MAX_LANES) busyUntil[node.lane] = node.last;
  });
  return { nodes, width: (largest(nodes.map((node) => node.lane)) + 1) * LANE + 14 };
}

class GraphPane {
  constructor(role) {
    this.role = role;
    this.rows = new Rows(byId(role), (index) => this.row(index), (first, end) => this.edges(first, end));
    byId(`${role}-choice`).onchange = (event) => chooseBlock(blocks.get(Number(event.target.value)));
  }

  show(block, choices) {
    if (block !== this.block) {
      Object.assign(this, { block }, block ? (block.layout ??= laidOut(block)) : { nodes: [] });
      this.rows.reset(this.nodes.length);
    }
    const label = (x) => `Block ${x.number} \u00b7 ${timeOf(x)} \u00b7 ${x.size} \u00b7 ${x.where}`;
    const choice = byId(`${this.role}-choice`);
    choice.replaceChildren(...choices.map((x) => new Option(label(x), x.number, false, x === block)));
    choice.hidden = !choices.length;
    this.rows.draw();
    const absent = this.role === "forward" ? "Nothing was recorded." : "No backward run.";
    refill(byId(`${this.role}-notes`), block ? notesOn(block, this) : [html("p", "dim", absent)]);
  }

  reveal() {
    this.rows.reveal(this.nodes.findIndex((node) => node.row === state.row));
    revealKernel(byId(`${this.role}-notes`));
  }

  row(index) {
    const node = this.nodes[index];
    const element = html(
      "div", `row node ${node.row === state.row && node.row >= 0 ? "chosen" : ""}`,
      html("span", "call", `%${index} `, html("b", "", node.name), ` ${node.call}`),
      node.saved && html("span", "tag memory", "saved"),
      html("span", "type", node.type),
    );
    const inputs = [...new Set(node.call.match(/\bin\d+/g))].map((x) => `${x}: ${this.block.inputs[x.slice(2)]}`);
    element.title = [`${node.name}(${node.call}): ${node.type}`, ...inputs, node.kind, report.rows[node.row]?.place].join("\n");
    element.onclick = () => chooseRow(node.row, this);
    return styled(element, { paddingLeft: `${this.width}px` });
  }

  edges(first, end) {
    const picture = styled(svg("svg", { width: this.width, height: (end - first) * ROW }), { top: `${first * ROW}px` });
    const x = (node) => 12 + node.lane * LANE, y = (index) => (index - first + 0.5) * ROW;
    const line = (node, d) => picture.append(svg("path", { d, class: node.row === state.row ? "lit" : "" }));
    const hasLane = (node) => node.lane < MAX_LANES;
    this.nodes.slice(0, end).forEach((node, index) => {
      if (node.last > index && node.last >= first && hasLane(node)) {
        line(node, `M${x(node)} ${y(Math.max(index, first - 1))}V${y(Math.min(node.last, end + 1)) - ROW * 0.7}`);
      }
    });
    for (let index = first; index < end; index++) {
      const node = this.nodes[index];
      for (const from of node.reads.map((read) => this.nodes[read]).filter(hasLane)) {
        line(from, `M${x(from)} ${y(index) - ROW * 0.7}Q${x(from)} ${y(index)} ${x(node)} ${y(index)}`);
      }
    }
    for (let index = first; index < end; index++) {
      const node = this.nodes[index];
      picture.append(svg("circle", { cx: x(node), cy: y(index), r: 4.5, class: node.kind }));
    }
    return picture;
  }
}

// Only what was measured: the time of a merged run cannot be divided among its parts.
function timeOf(block) {
  const shared = block.mergers.slice(0, 2).map((merger) => `${duration(merger.seconds)} merged in ${merger.number}`);
  return [...(block.seconds || !shared.length ? [duration(block.seconds)] : []), ...shared].join(", ");
}

function notesOn(block, pane) {
  return [
    html("h3", "", block.title + (block.kernels.length ? ` \u00b7 kernels: ${block.kernels.length}` : "")),
    html("p", "dim", block.facts.join(" ")),
    ...block.kernels.slice(0, MAX_KERNELS).map((kernel, n) => named(`${block.number}.${n}`, kernelButton(kernel, pane))),
    ...(block.kernels.length > MAX_KERNELS ? [html("p", "dim", "report.text(everything=True) lists the rest.")] : []),
  ];
}

function revealKernel(notes) {
  const kernel = notes.querySelector(".chosen");
  if (kernel) notes.scrollTop = kernel.offsetTop + kernel.offsetHeight > notes.clientHeight ? kernel.offsetTop - 8 : 0;
}

const mergedPane = {
  show() {
    const mergers = new Set([state.forward, state.backward].flatMap((block) => block?.mergers ?? []));
    byId("merged-pane").hidden = !mergers.size;
    refill(byId("merged-notes"), costliestFirst([...mergers]).slice(0, 4).flatMap((block) => notesOn(block, this)));
  },
  reveal: () => revealKernel(byId("merged-notes")),
};

function kernelButton(kernel, pane) {
  const next = kernel.rows[(kernel.rows.indexOf(state.row) + 1) % kernel.rows.length];
  return button(
    `kernel ${slug(kernel.kind)} ${kernel.rows.includes(state.row) ? "chosen" : ""}`,
    () => chooseRow(next ?? -1, pane),
    html("b", "", kernel.kind), ` over [${kernel.shape.join(", ")}] `, html("span", "dim", kernel.where),
    kernel.inPlace && html("span", "tag routine", "in place"),
    kernel.group !== null && html("span", "tag product", `tiled group ${kernel.group}`),
    html("code", "", kernel.work),
  );
}

// What is chosen

const costliestFirst = (list) => list.toSorted((a, b) => b.total - a.total);
for (const block of report.blocks) Object.assign(block, { total: block.seconds, backwards: [], mergers: [] });
for (const block of report.blocks) {
  const parts = [...new Set(block.parts)].map((number) => blocks.get(number)).filter(Boolean);
  for (const part of parts) {
    (block.role === "merged" ? part.mergers : part.backwards).push(block);
    if (block.role === "merged") part.total += block.seconds;
  }
  block.first = parts[0];
}
const forwards = costliestFirst(report.blocks.filter((block) => block.role === "forward" || !block.first));
const panes = [new GraphPane("forward"), new GraphPane("backward")];

function select(block) {
  if (block?.role === "merged" && block.first) block = block.first;
  state.forward = block?.role === "backward" ? block.first ?? block : block;
  state.backward = block === state.forward ? block && costliestFirst(block.backwards)[0] : block;
}

function draw() {
  panes[0].show(state.forward, forwards);
  panes[1].show(state.backward, costliestFirst(state.forward?.backwards ?? []));
  mergedPane.show();
  source.draw();
  drawLine();
}

function chooseBlock(block) {
  select(block);
  source.reveal(state.forward?.rows.includes(state.row) ? state.row : state.forward?.rows[0]);
  draw();
}

function chooseRow(index, clicked) {
  state.row = index;
  const holder = !state.forward?.rows.includes(index) && forwards.find((block) => block.rows.includes(index));
  if (holder && !clicked) select(holder);
  source.reveal(index);
  draw();
  for (const pane of [...panes, mergedPane]) if (pane !== clicked) pane.reveal();
}

// The parts that never change

function drawSummary() {
  const spent = report.seconds.filter(([, seconds]) => seconds > 0);
  const total = spent.reduce((sum, [, seconds]) => sum + seconds, 0);
  byId("totals").append(report.totals);
  for (const [name, seconds] of spent) {
    byId("time-bar").append(styled(html("span", slug(name)), { flex: `${(100 * seconds) / total} 0 0` }));
    byId("time-key").append(html("span", "", html("i", slug(name)), `${name} ${duration(seconds)}`));
  }
  byId("findings").append(...report.findings.map((finding) => button(
    `finding ${finding.kind}`, () => chooseRow(finding.row),
    html("span", "head", html("span", "place", report.rows[finding.row].place), html("span", "cost", finding.cost)),
    html("span", "", finding.problem),
    html("span", "dim", finding.remedy),
  )));
  if (!report.findings.length) byId("findings").append(html("p", "dim", "Nothing stands out as worth changing."));
}

function drawSections() {
  const entry = ([place, row, words]) => button("entry", () => chooseRow(row), html("b", "", place), html("span", "", words));
  byId("sections").append(...report.sections.map(([heading, entries]) => (
    html("section", "pane", html("h2", "", heading), html("div", "entries", ...entries.map(entry)))
  )));
}

function drawTimeline() {
  const moments = report.timeline.map(([run, block, bytes, bands, row]) => ({ run, block, bytes, bands, row }));
  if (!moments.length) return;
  const chart = byId("timeline"), peak = largest(moments.map((moment) => moment.bytes)), step = 1000 / moments.length;
  const area = (className, height) => {
    const tops = moments.map((moment, index) => `V${100 - (94 * height(moment)) / (peak || 1)}H${(index + 1) * step}`);
    chart.append(svg("path", { class: className, d: `M0 100${tops.join("")}V100Z` }));
  };
  area("rest", (moment) => moment.bytes);
  for (let band = report.bands.length - 1; band >= 0; band--) {
    area(`band${band}`, (moment) => moment.bands.slice(0, band + 1).reduce((a, b) => a + b));
  }
  byId("bands").append(
    ...report.bands.map((row, band) => button("", () => chooseRow(row), html("i", `band${band}`), report.rows[row].place)),
    html("span", "", html("i", "rest"), "other lines"),
  );

  const cursor = chart.appendChild(svg("line", { y1: 0, y2: 100 }));
  const point = (index, prefix) => {
    const { run, block, bytes } = moments[index];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, (index + 0.5) * step);
    byId("moment").replaceChildren(`${prefix}${size(bytes)} in run ${(run + 1).toLocaleString("en")}, of block ${block}`);
  };
  const under = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    return Math.min(Math.max(Math.floor(((event.clientX - left) / width) * moments.length), 0), moments.length - 1);
  };
  chart.onmousemove = (event) => point(under(event), "");
  chart.onmouseleave = () => point(moments.findIndex((moment) => moment.bytes === peak), "at most ");
  // The block that ran, and the line that held most. The panes follow the line if another block made it.
  chart.onclick = (event) => {
    const { block, row } = moments[under(event)];
    select(blocks.get(block) ?? state.forward);
    chooseRow(row);
  };
  chart.onmouseleave();
}

drawSummary();
drawSections();
drawTimeline();
source.reset(report.rows.length);
chooseBlock(forwards[0]);
if (report.findings.length) chooseRow(report.findings[0].row);
