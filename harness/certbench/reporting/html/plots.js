// Draws each plot when its pane is first shown. Text from results is only ever set as text.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function draw(figure, spec) {
  const { view } = await vegaEmbed(figure.querySelector(".canvas"), spec, {
    mode: "vega-lite",
    renderer: "svg",
    ast: true, // expressions are interpreted, since the page's policy forbids eval
    actions: false,
    defaultStyle: false,
    tooltip: false,
  });
  for (const select of all("[data-param]", figure.parentElement)) {
    const apply = () => view.signal(select.dataset.param, select.selectedIndex).runAsync();
    select.addEventListener("change", apply);
    if (view.signal(select.dataset.param) !== select.selectedIndex) await apply();
  }
  const save = async () => {
    const href = `data:image/svg+xml,${encodeURIComponent(await view.toSVG())}`;
    element("a", { href, download: `${figure.dataset.name ?? "plot"}.svg` }).click();
  };
  figure.append(element("button", { className: "save", onclick: save }, "Save SVG"));
}

async function drawShown() {
  for (const source of all(".pane:not([hidden]) .plot > script")) {
    const figure = source.parentElement;
    if (!figure) continue; // another call got there first
    source.remove();
    await draw(figure, JSON.parse(source.textContent));
    await new Promise((resume) => setTimeout(resume)); // lets the page paint and respond
  }
}

for (const chooser of all(".chooser")) {
  const show = () =>
    all(".pane", chooser.closest("section")).forEach((pane, at) => {
      pane.hidden = at !== chooser.selectedIndex;
    });
  show();
  chooser.addEventListener("change", () => {
    show();
    drawShown();
  });
}
setTimeout(drawShown);
