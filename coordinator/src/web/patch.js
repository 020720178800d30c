// Changes an element's children into those of a freshly fetched copy. Whatever is the same stays in place, and
// with it the user's selection, focus, scrolling and open sections.

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? (node.id || node.classList?.[0]) ?? ""}`;

// Moving a node would take the selection or the focus from it.
const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patch(old, fresh);
}

export function patch(parent, fresh) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(identity(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();

  let next = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old) patchNode(old, node);
    // The others go round a node that is in use.
    while (old && next !== old && isInUse(old)) {
      const passed = next;
      next = next.nextSibling;
      parent.append(passed);
    }
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
  }
}
