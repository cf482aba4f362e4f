// Keeps a page fresh. The server renders everything; this swaps in the parts that have changed.

const PERIOD_MS = 1500;
/** A slow page is asked for less often, so that it never keeps the node busy. */
const THRIFT = 10;

/**
 * Changes as little as it can, which keeps the focus, the selection and scroll positions.
 * @param {Element} shown
 * @param {Element} fresh
 * @returns {void}
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const isAlike =
    shown.cloneNode().isEqualNode(fresh.cloneNode()) &&
    shown.childNodes.length === shown.children.length &&
    fresh.childNodes.length === fresh.children.length &&
    shown.children.length === fresh.children.length;
  if (isAlike) {
    const parts = [...fresh.children];
    for (const [at, part] of [...shown.children].entries()) update(part, parts[at]);
  } else if (!getSelection()?.containsNode(shown, true) || getSelection()?.isCollapsed) {
    shown.replaceWith(fresh);
  }
}

/** @returns {Promise<boolean>} Whether the server answered with a page. */
async function refresh() {
  const text = await (await fetch(location.href)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  const shown = document.querySelector("main");
  if (!fresh || !shown) return false;
  const focused = document.activeElement?.id;
  update(shown, fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  return true;
}

for (let pause = PERIOD_MS; ;) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (document.hidden) continue;
  const began = performance.now();
  const isOnline = await refresh().catch(() => false);
  document.getElementById("offline")?.toggleAttribute("hidden", isOnline);
  pause = Math.min(Math.max(PERIOD_MS, THRIFT * (performance.now() - began)), 5 * PERIOD_MS);
}
