// The search box, the tree and the details beside the map.
// The data's strings only ever become text nodes, never markup.

const PAGE_LENGTH = 100; // nodes that a list shows at a time
const MAX_OPENED = 5; // a tree with no more roots starts with them open
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const count = (size) => size.toLocaleString("en", { maximumFractionDigits: size < 100 ? 2 : 0 });
const several = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const shortened = (text, most) =>
  [...text].length > most ? [...text].slice(0, most - 1).join("") + "…" : text;
/** Text as it is searched: in lower case, and without accents. */
const folded = (text) =>
  text
    .normalize("NFKD")
    .replace(/\p{Diacritic}(?<=\p{M})/gu, "")
    .toLowerCase()
    .replaceAll("ς", "σ");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** The best three keywords that repeat no word of a better one, as "cards" would "card". */
function headlineOf(keywords) {
  const stems = (keyword) => keyword.split(/[ -]/).map((word) => word.slice(0, 4));
  const headline = [];
  for (const keyword of keywords) {
    const used = headline.flatMap(stems);
    if (!stems(keyword).some((stem) => used.includes(stem))) headline.push(keyword);
  }
  return headline.slice(0, 3);
}

/** The clusters, then the groups of each coarser level. Each list has the largest first. */
function linkedLevels() {
  const clusters = data.clusters;
  for (const cluster of clusters) {
    Object.assign(cluster, {
      level: 0,
      members: [cluster],
      children: [],
      related: cluster.related.map((at) => clusters[at]),
    });
  }
  const levels = [clusters];
  for (const [at, groups] of data.levels.entries()) {
    const blank = () => ({
      level: at + 1,
      members: [],
      children: [],
      related: [],
      traits: [],
      examples: [],
    });
    const withId = new Map(groups.map((group) => [group.id, Object.assign(group, blank())]));
    for (const child of levels[at]) {
      const parent = (child.parent = withId.get(child.members[0].parents[at]));
      parent.children.push(child);
      parent.members.push(...child.members);
      parent.color ??= child.color;
    }
    levels.push(groups.filter((group) => group.members.length).sort((a, b) => b.size - a.size));
  }
  for (const node of levels.flat()) {
    node.tag = node.level ? `parent_${node.level}=${node.id}` : `#${node.id}`;
    node.count = count(node.size);
    node.headline = headlineOf(node.keywords);
    node.label = (node.keywords.length ? node.headline.slice(0, 2) : [node.tag]).map((word) =>
      shortened(word, 22),
    );
    node.searchedKeywords = node.keywords.map(folded);
    node.searched = folded([...node.keywords, ...node.traits, ...node.examples].join("\n"));
  }
  return levels;
}

const levels = linkedLevels();
const map = new ClusterMap(document.querySelector("#map canvas"), data, levels, (cluster) =>
  select(cluster, false),
);
const ancestors = (node) => (node?.parent ? [...ancestors(node.parent), node.parent] : []);
let terms = [],
  matches = null;

/** Text with the search terms marked. */
function marked(text) {
  if (!terms.length) return [text];
  const letters = [...text],
    pieces = letters.map(folded),
    whole = pieces.join("");
  const letterAt = pieces.flatMap((piece, at) => Array(piece.length).fill(at)),
    hits = new Set();
  for (const term of terms) {
    for (let at = whole.indexOf(term); at >= 0; at = whole.indexOf(term, at + 1)) {
      for (
        let letter = letterAt[at];
        letter < (letterAt[at + term.length] ?? letters.length);
        letter++
      )
        hits.add(letter);
    }
  }
  const runs = [];
  letters.forEach((letter, at) => {
    if (runs.at(-1)?.isHit === hits.has(at)) runs.at(-1).text += letter;
    else runs.push({ isHit: hits.has(at), text: letter });
  });
  return runs.map((run) => (run.isHit ? element("mark", {}, run.text) : run.text));
}

function nameOf(node, withHint = true) {
  const words = node.headline.flatMap((word) => [" · ", element("bdi", {}, marked(word))]).slice(1);
  const hint = withHint && (node.traits[0] ?? (data.hasQuotes && node.examples[0]));
  return words.length
    ? words
    : [node.tag, " ", hint && element("small", {}, element("bdi", {}, hint))];
}

/** A line of a list: a node's name and size, with a bar that is full at `fullSize`. */
function lineOf(node, fullSize, quote) {
  const bar = element("i", {});
  bar.style.width = `${(100 * node.size) / (fullSize || 1)}%`;
  const line = element(
    "button",
    {
      className: node.level ? "node group" : "node",
      node,
      onclick: () => select(node),
      onpointerenter: () => map.hover(node),
      onpointerleave: () => map.hover(null),
    },
    element("span", {}, nameOf(node)),
    element("small", {}, node.count),
    bar,
    quote && element("q", { dir: "auto" }, marked(quote)),
  );
  line.style.setProperty("--c", node.color);
  return line;
}

/** A list that grows on demand, so that thousands of nodes cost nothing until they are seen. */
function listOf(nodes, itemOf, firstLength = PAGE_LENGTH) {
  const list = element("ul", {}),
    fullSize = Math.max(...nodes.map((node) => node.size));
  function extend(start, stop) {
    list.append(...nodes.slice(start, stop).map((node) => itemOf(node, fullSize)));
    if (stop >= nodes.length) return;
    const more = element(
      "li",
      {},
      element("button", { className: "more" }, `${count(nodes.length - stop)} more…`),
    );
    more.onclick = () => {
      more.remove();
      extend(stop, stop + PAGE_LENGTH);
    };
    list.append(more);
  }
  extend(0, firstLength);
  return list;
}

const plainItem = (node, fullSize) => element("li", {}, lineOf(node, fullSize));

function treeItem(node, fullSize) {
  const item = plainItem(node, fullSize);
  if (!node.level) return item;
  const twist = element("button", { className: "twist", ariaLabel: "Open or close" });
  item.showChildren = (isOpen) => {
    twist.ariaExpanded = String(isOpen);
    if (!isOpen) item.querySelector("ul")?.remove();
    else if (!item.querySelector("ul")) item.append(listOf(node.children, treeItem));
  };
  twist.onclick = () => item.showChildren(twist.ariaExpanded !== "true");
  item.showChildren(false);
  item.prepend(twist);
  return item;
}

/** A match, with the words around the term if its name does not show it. */
function matchItem(node, fullSize) {
  const name = folded(node.headline.join("\n")),
    term = terms.find((term) => !name.includes(term));
  const text =
    term &&
    [...node.examples, ...node.traits, ...node.keywords].find((text) =>
      folded(text).includes(term),
    );
  const start = text ? Math.max(folded(text).indexOf(term) - 40, 0) : 0;
  return element(
    "li",
    {},
    lineOf(node, fullSize, text && shortened((start ? "…" : "") + text.slice(start), 110)),
  );
}

function search(query) {
  byId("search").value = query;
  terms = folded(query).split(/\s+/).filter(Boolean);
  const isMatch = (node) =>
    terms.every((term) => term === node.tag || node.searched.includes(term));
  // An id counts most, then a keyword by its rank, and a text least.
  const meritOf = (node, term) =>
    term === node.tag
      ? 2
      : 1 / (node.searchedKeywords.findIndex((word) => word.includes(term)) + 1 || Infinity);
  matches = terms.length ? levels.flat().filter(isMatch) : null;
  for (const node of matches ?? [])
    node.merit = terms.reduce((sum, term) => sum + meritOf(node, term), 0);
  matches?.sort((a, b) => b.merit - a.merit);
  const counts = matches
    ? [matches.filter((node) => !node.level), matches.filter((node) => node.level)]
    : levels;
  const phrases = counts.map((nodes, level) =>
    !level || nodes.length ? several(nodes.length, level ? "group" : data.noun) : "",
  );
  byId("found").textContent = matches
    ? `Found ${phrases.filter(Boolean).join(" and ")}`
    : phrases.join(" in ");
  byId("tree").replaceChildren(
    matches ? listOf(matches, matchItem) : listOf(levels.at(-1), treeItem),
  );
  byId("tree").scrollTop = 0;
  const items = byId("tree").querySelectorAll("li");
  if (items.length <= MAX_OPENED) for (const item of items) item.showChildren?.(true);
  select(null);
}

function showDetails(node) {
  const part = (title, children) =>
    children.length ? [element("h4", {}, title), ...children] : [];
  const nodes = (title, listed) => part(title, listed.length ? [listOf(listed, plainItem, 8)] : []);
  const step = (group) => [
    element(
      "button",
      { onclick: () => select(group) },
      group.keywords.length ? element("bdi", {}, group.keywords[0]) : group.tag,
    ),
    " › ",
  ];
  const share = (node.size / data.total).toLocaleString("en", {
    style: "percent",
    maximumSignificantDigits: 2,
  });
  const examples = node.level
    ? node.children.slice(0, 3).flatMap((child) => child.members[0].examples.slice(0, 1))
    : node.examples;
  const chip = (word) =>
    element(
      "button",
      { className: "keyword", dir: "auto", title: "Search for it", onclick: () => search(word) },
      marked(word),
    );
  const profile = !node.level && byId(`cluster-${node.id}`);
  byId("detail").style.setProperty("--c", node.color);
  byId("detail").replaceChildren(
    element("p", { className: "path" }, ancestors(node).flatMap(step)),
    element("h3", {}, nameOf(node, false)),
    element(
      "p",
      {},
      node.keywords.length > 0 && `${node.tag} · `,
      `${several(node.size, "row")} · ${share}`,
      profile && [" · ", element("a", { href: `#${profile.id}` }, "profile")],
    ),
    ...part("Keywords", node.keywords.map(chip)),
    ...part(
      "What sets it apart",
      node.traits.map((trait) => element("div", {}, marked(trait))),
    ),
    ...part(
      data.noun === "topic" ? "Typical texts" : "Typical rows",
      examples.map((text) => element("blockquote", { dir: "auto" }, marked(text))),
    ),
    ...nodes(
      `Made of ${several(node.children.length, node.level > 1 ? "group" : data.noun)}`,
      node.children,
    ),
    ...nodes(`Nearest ${data.noun}s`, node.related),
  );
  byId("detail").scrollTop = 0;
}

/** Open the tree down to a node, and mark its line. */
function reveal(node) {
  const tree = byId("tree"),
    lines = () => [...tree.querySelectorAll(".node")];
  const find = (wanted) => lines().find((line) => line.node === wanted);
  for (const group of node ? [...ancestors(node), node] : [])
    find(group)?.parentNode.showChildren?.(true);
  for (const line of lines()) line.ariaCurrent = String(line.node === node);
  const box = find(node)?.getBoundingClientRect(),
    frame = tree.getBoundingClientRect();
  if (box && (box.top < frame.top || box.bottom > frame.bottom))
    tree.scrollTop += box.top - frame.top - frame.height / 3;
}

/** Pick out a node everywhere. With none, the details are of the first in the list. */
function select(node, moveMap = true) {
  const above = new Set(matches?.flatMap(ancestors)); // a matching group yields to the matches in it
  const lit = node ? [node, ...node.related] : matches?.filter((match) => !above.has(match));
  Object.assign(map, {
    selected: node,
    hovered: null,
    lit: lit && new Set(lit.flatMap((one) => one.members)),
  });
  moveMap ? map.frame(node) : map.redraw();
  reveal(node);
  const shown = node ?? (matches ?? levels[0])[0];
  if (shown) showDetails(shown);
  else
    byId("detail").replaceChildren(
      element(
        "p",
        {},
        "Nothing matches. The search covers what this page shows, which is not every row.",
      ),
    );
}

/** Follow a link such as #map-12, from this page or from elsewhere. */
function follow(hash) {
  const cluster = levels[0].find((cluster) => hash === `#map-${cluster.id}`);
  if (!cluster) return;
  select(cluster);
  byId("map").scrollIntoView();
}

byId("search").oninput = (event) => search(event.target.value);
byId("search").onkeydown = (event) =>
  event.key === "Enter" && !event.isComposing && matches?.length && select(matches[0]);
byId("zoom-in").onclick = () => map.flyTo(map.zoomed(2));
byId("zoom-out").onclick = () => map.flyTo(map.zoomed(0.5));
byId("zoom-fit").onclick = () => select(null);
addEventListener("hashchange", () => follow(location.hash));
addEventListener("click", (event) => follow(event.target.closest("a")?.hash)); // the same link again
map.draw();
search("");
follow(location.hash);
