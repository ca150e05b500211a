// The instance table. Only one page of its rows is ever in the document.

function setUpTable(section) {
  const PAGE = 25;
  const [search, previous, next, count] = ["search", "previous", "next", "count"].map((id) =>
    document.getElementById(id),
  );
  const filters = all("[data-filter]", section);
  const headings = all("[data-sort]", section);
  const lowered = new Map(table.texts.map((text) => [text, text.toLowerCase()]));
  const { compare } = new Intl.Collator("en", { numeric: true });
  let [sorted, matching, start] = [rows, rows, 0];

  function cell(row, field) {
    const value = row[field] ?? "";
    let content = String(value);
    if (field === "seconds" && value !== "") content = value.toFixed(3);
    else if (field !== "index" && typeof value === "number") content = value.toPrecision(4);
    else if (field === "instance") content = element("button", { className: "link" }, value);
    else if (value && (field === "verdict" || field === "mark")) {
      content = element("span", {}, value);
      content.dataset.word = value;
    }
    return element("td", { className: field, title: value }, content);
  }

  function show(from) {
    start = from;
    const lines = matching.slice(start, start + PAGE).map((row) => {
      const line = element("tr", {}, ...headings.map(({ dataset }) => cell(row, dataset.sort)));
      line.dataset.job = row.at;
      return line;
    });
    section.querySelector("tbody").replaceChildren(...lines);
    const [first, last, total] = [start + 1, start + lines.length, matching.length].map((number) =>
      number.toLocaleString("en"),
    );
    count.textContent = lines.length ? `${first}–${last} of ${total}` : "No result matches.";
    previous.disabled = start === 0;
    next.disabled = start + PAGE >= matching.length;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = filters.filter(({ value }) => value).map((one) => [one.dataset.filter, one.value]);
    const fields = ["benchmark", "instance", "verifier", "reason"];
    const has = (row, word) =>
      word === row.verdict ||
      word === String(row.index) ||
      fields.some((field) => lowered.get(row[field]).includes(word));
    matching = sorted.filter(
      (row) =>
        wanted.every(([field, value]) => row[field] === value) &&
        words.every((word) => has(row, word)),
    );
    show(0);
  }

  function distinct(field) {
    const values = [...new Set(rows.map((row) => row[field]))];
    return values
      .filter((value) => value !== null && value !== "")
      .sort((a, b) => (typeof a === "number" ? a - b : compare(a, b)));
  }

  function sort({ dataset: { sort: field }, parentElement: heading }) {
    const descending = heading.getAttribute("aria-sort") === "ascending";
    headings.forEach((other) => other.parentElement.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const ranks = new Map(distinct(field).map((value, at) => [value, descending ? -at : at]));
    const keys = rows.map((row) => ranks.get(row[field]) ?? rows.length); // empty cells go last
    sorted = [...rows].sort((a, b) => keys[a.at] - keys[b.at]);
    filter();
  }

  for (const select of filters) {
    select.append(...distinct(select.dataset.filter).map((value) => new Option(value, value)));
    select.onchange = filter;
  }
  for (const heading of headings) heading.onclick = () => sort(heading);
  for (const link of all("[data-show]")) {
    link.onclick = () => {
      const field = link.dataset.show === "rejected" ? "verdict" : "mark";
      for (const select of filters) select.value = "";
      const select = filters.find(({ dataset }) => dataset.filter === field);
      select.value = link.dataset.show;
      if (select.selectedIndex < 0) select.add(new Option(...Array(2).fill(link.dataset.show), false, true));
      search.value = "";
      filter();
    };
  }
  search.oninput = filter;
  previous.onclick = () => show(start - PAGE);
  next.onclick = () => show(start + PAGE);
  filter();
}

if (rows.length) setUpTable(document.getElementById("instances"));
