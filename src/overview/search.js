
// Narrows the table of chassis to those that have an address, a range or a text.
"use strict";

const MAX_HITS = 20;

// Returns the address as a number, or null if the text is no IPv4 address.
function ipv4(text) {
  const parts = text.split(".");
  if (parts.length !== 4 || !parts.every((part) => /^\d{1,3}$/.test(part) && part < 256)) return null;
  return parts.reduce((value, part) => (value << 8n) | BigInt(part), 0n);
}

// Does the same for IPv6.
function ipv6(text) {
  const [head, tail, ...more] = text.split("::").map((half) => (half ? half.split(":") : []));
  const gap = 8 - head.length - (tail ?? []).length;
  if (more.length || (tail ? gap < 1 : gap !== 0)) return null;
  const groups = [...head, ...Array(gap).fill("0"), ...(tail ?? [])];
  if (!groups.every((group) => /^[0-9a-f]{1,4}$/.test(group))) return null;
  return groups.reduce((value, group) => (value << 16n) | BigInt("0x" + group), 0n);
}

// Returns the first and last address of a prefix or of a bare address, or null if the text is neither.
function range(text) {
  const [, address, length] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  if (!address) return null;
  const [bits, value] = address.includes(":") ? [128, ipv6(address)] : [32, ipv4(address)];
  if (value === null || length > bits) return null;
  const hosts = (1n << BigInt(bits - (length ?? bits))) - 1n;
  return { bits, first: value & ~hosts, last: value | hosts };
}

function overlap(a, b) {
  return a.bits === b.bits && a.first <= b.last && b.first <= a.last;
}

// Reads the table. That is left to the first search, so that a large page opens at once.
function readRows() {
  return [...document.querySelectorAll("#chassis tbody")].map((element) => {
    const texts = element.querySelector("pre")?.textContent.split("\n") ?? [];
    const hits = document.createElement("pre");
    element.querySelector("details")?.after(hits);
    return {
      element,
      hits,
      label: [...element.rows[0].cells].map((cell) => cell.textContent.toLowerCase()).join("\n"),
      lines: texts.map((text) => ({ text, lower: text.toLowerCase(), range: range(text.split(" ", 1)[0]) })),
    };
  });
}

const form = document.getElementById("search");
let rows;

function search() {
  const query = form.querySelector("input").value.trim().toLowerCase();
  const wanted = range(query);
  const matches = (line) => (wanted ? overlap(wanted, line.range) : line.lower.includes(query));
  let shown = 0;
  for (const row of (rows ??= readRows())) {
    const found = query ? row.lines.filter(matches).map((line) => line.text) : [];
    const rest = found.length > MAX_HITS ? [`and ${found.length - MAX_HITS} more`] : [];
    row.hits.textContent = [...found.slice(0, MAX_HITS), ...rest].join("\n");
    row.hits.hidden = !found.length;
    row.element.hidden = !found.length && (wanted !== null || !row.label.includes(query));
    shown += row.element.hidden ? 0 : 1;
  }
  const none = wanted ? "No chassis announces that." : "Nothing matches.";
  form.querySelector("output").value = !query ? "" : shown ? `${shown} of ${rows.length} shown` : none;
}

form.addEventListener("input", search);
form.hidden = false;
