"use strict";
// Text from the report enters the page only through `element`, as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const string = (number) => data.strings[number];
const hex = (address) => "0x" + address.toString(16);

const functions = data.functions.map(([name, category]) => ({ name: string(name), category, counts: [0, 0] }));
const roots = data.roots.map(([name, concern, rank], order) => ({ name: string(name), concern, rank, order, counts: [0, 0] }));
const sites = data.sites.map(([owner, root, address, left, ...rest]) => {
  const [kind, instruction, secret, cause, method, reason, remedy, reach] = rest.slice(0, 8).map(string);
  const [lines, source, path, before, after] = rest.slice(8);
  return { owner: functions[owner], root: roots[root], address, left, kind, instruction, secret, cause, method, reason, remedy, reach,
           lines: lines.map(string), source: string(source), path, before, after };
}).sort((a, b) => b.left - a.left || a.root.order - b.root.order);
const causes = new Map();
for (const site of sites) {
  site.owner.counts[site.left]++;
  site.root.counts[site.left]++;
  if (!site.left) continue;
  if (!causes.has(site.cause)) causes.set(site.cause, { text: site.cause, sites: 0, owners: new Set() });
  causes.get(site.cause).sites++;
  causes.get(site.cause).owners.add(site.owner);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A sortable table that shows one page of its rows. A column is its title, its class, and its text and sort key by row.
class Table {
  constructor(id, pageSize, columns, choose) {
    Object.assign(this, { home: document.getElementById(id), pageSize, columns, choose, column: null, sign: 1 });
  }

  fill(rows) {
    this.rows = [...rows];
    if (this.column) {
      const key = this.column.key ?? this.column.text;
      this.rows.sort((a, b) => this.sign * ((key(a) > key(b)) - (key(a) < key(b))));
    }
    this.unsorted = rows;
    this.show(0);
  }

  sortBy(column) {
    this.sign = column === this.column ? -this.sign : column.style === "number" ? -1 : 1;
    this.column = column;
    this.fill(this.unsorted);
    this.home.querySelector("th[aria-sort] button").focus();
  }

  show(first) {
    const last = Math.min(first + this.pageSize, this.rows.length);
    const heads = this.columns.map((column) => {
      const head = element("th", { className: column.style }, element("button", { onclick: () => this.sortBy(column) }, column.title));
      if (column === this.column) head.setAttribute("aria-sort", this.sign > 0 ? "ascending" : "descending");
      return head;
    });
    const body = element("tbody", {}, ...this.rows.slice(first, last).map((row) => this.line(row)));
    const turn = (label, to, disabled) => element("button", { onclick: () => this.show(to), disabled }, label);
    const place = element("span", { className: "note" }, last ? `${first + 1} to ${last} of ${this.rows.length}` : "None");
    const turns = [turn("Previous", first - this.pageSize, !first), turn("Next", last, last === this.rows.length)];
    const pager = element("div", { className: "pager" }, ...(this.rows.length > this.pageSize ? turns : []), place);
    this.home.replaceChildren(element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body), pager);
  }

  line(row) {
    const cells = this.columns.map((column) => {
      const text = String(column.text(row));
      return element("td", { className: `${column.style} ${column.grade?.(row) ?? ""}`, title: text }, text);
    });
    const line = element("tr", { tabIndex: 0, className: row === chosen ? "chosen" : "" }, ...cells);
    line.onclick = () => this.choose(row, line);
    line.onkeydown = (event) => event.key === "Enter" && line.click();
    return line;
  }
}

function listing([address, lines, omitted], ranges) {
  const block = element("pre", {});
  for (let at = 0; at < lines.length; at += 2) {
    address += lines[at];
    const text = `${hex(address)}  ${string(lines[at + 1])}`;
    const isMarked = ranges.some(([start, end]) => start <= address && address < end);
    block.append(isMarked ? element("mark", {}, text) : text, "\n");
  }
  block.append(omitted ? `... and ${omitted} more bytes; --emit-asm writes them all` : "");
  return block;
}

function describe(site) {
  const facts = [
    ["Status", data.statuses[site.left]], ["Function", site.owner.name], ["Source", site.source], ["Secret", site.secret],
    ["Root cause", `${site.root.name} (${site.root.concern})`],
    ["Reach", site.reach], ["Method", site.method], ["Reason", site.reason], ["Remedy", site.remedy],
    ...site.lines.map((line) => ["Policy line", line]),
  ].filter(([, value]) => value);
  const parts = [
    element("h3", {}, `${data.kinds[site.kind]}, ${hex(site.address)}`),
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
  ];
  if (site.path.length) {
    const steps = site.path.map((step) => data.steps[step]).map(([owner, address, text, source], number, path) => {
      const heading = owner === path[number - 1]?.[0] ? "" : `${string(owner)}:\n`;
      return `${heading}  ${hex(address)}  ${string(text)}${string(source) && "  # " + string(source)}\n`;
    });
    parts.push(element("h3", {}, "Path from the secret"), element("pre", {}, steps.join("")));
  }
  parts.push(element("h3", {}, site.after.length ? "Before" : "Code"), listing(site.before, [[site.address, site.address + 1]]));
  for (const [target, copy, ranges] of site.after) {
    parts.push(element("h3", {}, `After, for ${string(target)}`));
    if (!ranges.length) parts.push(element("p", {}, "It needs no code of its own."));
    if (data.copies[copy][1].length) parts.push(listing(data.copies[copy], ranges));
  }
  if (site.after.length) {
    parts.push(element("p", { className: "note" }, "The site's own code is marked. A sweep that it shares is marked for one site only."));
  }
  document.getElementById("site").replaceChildren(...parts);
  for (const block of document.querySelectorAll("#site pre:has(mark)")) {
    block.scrollTop = block.querySelector("mark").offsetTop - block.clientHeight / 2;
  }
}

let chosen = sites[0];
const filter = { root: null, owner: null, cause: null };

function start() {
  const capital = (word) => word[0].toUpperCase() + word.slice(1);
  const siteTable = new Table("sites", 30, [
    { title: "Function", style: "code", text: (site) => site.owner.name },
    { title: "Address", style: "code short", text: (site) => hex(site.address), key: (site) => site.address },
    { title: "Kind", style: "short", text: (site) => site.kind },
    { title: "Status", style: "short", text: (site) => data.statuses[site.left], key: (site) => -site.left,
      grade: (site) => (site.left ? "remaining" : "hardened") },
    { title: "Instruction", style: "code", text: (site) => site.instruction },
  ], (site, line) => {
    document.querySelector("tr.chosen")?.classList.remove("chosen");
    line.classList.add("chosen");
    describe((chosen = site));
  });

  const option = (text, value) => element("option", { value }, text);
  const menu = (ariaLabel, any, ...options) => element("select", { ariaLabel, onchange: refresh }, option(any, ""), ...options);
  const search = element("input", { type: "search", ariaLabel: "Search", oninput: refresh,
                                    placeholder: "Function, address, instruction, secret, reason" });
  const status = menu("Status", "Any status", ...data.statuses.map(option));
  const kind = menu("Kind", "Any kind", ...[...new Set(sites.map((site) => site.kind))].sort().map((name) => option(name, name)));
  const chips = element("span", {});
  document.getElementById("filters").append(search, status, kind, chips);

  function refresh() {
    const words = search.value.toLowerCase().split(/\s+/);
    const holds = (site) => {
      site.words ??= [site.owner.name, hex(site.address), site.instruction, site.secret, site.reason, site.source].join("\n").toLowerCase();
      return words.every((word) => site.words.includes(word));
    };
    const shown = sites.filter((site) =>
      (!filter.root || site.root === filter.root) &&
      (!filter.owner || site.owner === filter.owner) && (!filter.cause || site.cause === filter.cause.text) &&
      (!status.value || site.left === Number(status.value)) && (!kind.value || site.kind === kind.value) && holds(site));
    chips.replaceChildren(...Object.entries(filter).filter(([, value]) => value).map(([name, value]) =>
      element("button", { title: "Remove this filter", onclick: () => narrow(name, null) }, `\u00d7 ${value.name ?? value.text}`)));
    if (shown.length && !shown.includes(chosen)) chosen = shown[0];
    siteTable.fill(shown);
    if (shown.length) describe(chosen);
    else document.getElementById("site").replaceChildren();
  }

  function narrow(name, value) {
    Object.assign(filter, { root: null, owner: null, cause: null, [name]: value });
    refresh();
    document.getElementById("sites-heading").scrollIntoView();
  }

  const counts = data.statuses.map((word, left) => ({ title: capital(word), style: "number", text: (row) => row.counts[left] }))
    .slice(data.onlyRemaining ? 1 : 0);
  new Table("roots", 15, [
    { title: "Input that makes it secret", style: "code", text: (row) => row.name },
    { title: "Concern", style: "middle", text: (row) => row.concern, key: (row) => row.rank },
    ...counts,
  ], (row) => narrow("root", row)).fill(roots);
  new Table("functions", 12, [
    { title: "Function", style: "code", text: (row) => row.name },
    { title: "Looks like", style: "middle", text: (row) => data.categories[row.category], key: (row) => row.category },
    ...counts,
  ], (row) => narrow("owner", row)).fill(functions);
  new Table("causes", 12, [
    { title: "Why sites remain", style: "prose", text: (row) => row.text },
    { title: "Sites", style: "number", text: (row) => row.sites },
    { title: "Functions", style: "number", text: (row) => row.owners.size },
  ], (row) => narrow("cause", row)).fill([...causes.values()].sort((a, b) => b.sites - a.sites));
  document.getElementById("why").hidden = !causes.size;
  refresh();
}

if (sites.length) start();
