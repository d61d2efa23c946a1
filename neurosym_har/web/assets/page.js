// The browser's side of the page: Prolog highlighting, the chart's shapes, and event delegation.
import { LanguageDescription, LanguageSupport, StreamLanguage, languages } from "nicegui-codemirror";

const PROLOG_TOKENS = [
  [/%.*/, "comment"],
  [/'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?/, "string"],
  [/\d+(?:\.\d+)?(?:e[-+]?\d+)?/, "number"],
  [/[A-Z_]\w*/, "typeName"],
  [/[a-z]\w*(?=\()/, "variableName.function"],
  [/[a-z]\w*/, "atom"],
  [/:-|::|\\\+|[-+*/\\<>=@;!]/, "keyword"],
];

function readPrologToken(stream, state) {
  if (state.isInComment || stream.match("/*")) {
    state.isInComment = !stream.match(/.*?\*\//);
    if (state.isInComment) stream.skipToEnd();
    return "comment";
  }
  for (const [pattern, style] of PROLOG_TOKENS) if (stream.match(pattern)) return style;
  stream.next();
  return null;
}

const prolog = StreamLanguage.define({
  startState: () => ({ isInComment: false }),
  token: readPrologToken,
  languageData: { commentTokens: { line: "%" } },
});
languages.push(LanguageDescription.of({ name: "Prolog", support: new LanguageSupport(prolog) }));

// The pixel box of a series item whose first two values are its start and stop in seconds.
function getBox({ coordSys }, api) {
  const [left, right] = [0, 1].map((index) => api.coord([api.value(index), 0])[0]);
  return { x: left, y: coordSys.y, width: right - left, height: coordSys.height };
}

const shapes = {
  image: (params, api) => ({ type: "image", style: { ...getBox(params, api), image: api.ordinalRawValue(2) } }),
  selection(params, api) {
    const box = getBox(params, api);
    const shape = { ...box, y: box.y + 1, height: box.height - 2, width: Math.max(box.width, 1) };
    return { type: "rect", shape, style: { fill: "none", stroke: "#f08c00", lineWidth: 2 } };
  },
  span(params, api) {
    const [track, name, fill] = [2, 3, 4].map((index) => api.ordinalRawValue(index));
    const box = getBox(params, api);
    const x = Math.max(box.x, params.coordSys.x);
    const width = Math.min(box.x + box.width, params.coordSys.x + params.coordSys.width) - x;
    const shape = { x, y: box.y + (track * box.height) / 2 + 1, width: Math.max(width - 1, 0.5), height: box.height / 2 - 2 };
    const text = width > 7 * name.length + 6 ? name : "";
    const textFill = ["idle", "unknown"].includes(name) ? "#1c2430" : "#fff";
    return { type: "rect", shape, style: { fill, text, textFill, textPosition: "inside", fontSize: 11 } };
  },
};

const emitAction = (name, ...args) => emitEvent("action", { name, args });
let zoomTimer, pointerDownX, focusedElement;

window.workbench = {
  shapes,
  selectMoment(chart, event) {
    const point = [event.offsetX, event.offsetY];
    const isDrag = Math.abs(event.clientX - pointerDownX) > 3;
    if (!isDrag && chart.containPixel({ gridIndex: [0, 1, 2] }, point))
      emitAction("select_moment", chart.convertFromPixel({ xAxisIndex: 0 }, point[0]));
  },
  reportZoom(event) {
    const { start, end } = event.batch?.[0] ?? event;
    clearTimeout(zoomTimer);
    zoomTimer = setTimeout(() => emitAction("set_zoom", start / 100, end / 100), 120);
  },
};

addEventListener("pointerdown", (event) => (pointerDownX = event.clientX), true);
addEventListener("click", ({ target }) => {
  const element = target.closest("[data-action]");
  if (element) emitAction(...JSON.parse(element.dataset.action));
});

// Replacing a panel's HTML removes the focused button, so move the focus to its replacement.
addEventListener("focusin", ({ target }) => (focusedElement = target));
new MutationObserver(() => {
  if (!focusedElement || focusedElement.isConnected || document.activeElement !== document.body) return;
  const action = focusedElement.closest("[data-action]")?.dataset.action;
  const element = [...document.querySelectorAll("[data-action]")].find(({ dataset }) => dataset.action === action);
  focusedElement = null;
  (element?.querySelector("button") ?? element)?.focus({ preventScroll: true });
}).observe(document.body, { childList: true, subtree: true });
