// Changes an element's content to new HTML in place, so that focus, selection and scrolling stay.

export function morph(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html; // The server has escaped every value in it.
  morphChildren(element, template.content);
}

function morphChildren(parent, model) {
  const wanted = new Set([...model.children].map((child) => child.id));
  const byId = new Map();
  for (const child of [...parent.children].filter((each) => each.id)) {
    if (wanted.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let cursor = parent.firstChild;
  for (const fresh of [...model.childNodes]) {
    const known = byId.get(fresh.id);
    byId.delete(fresh.id);
    // What lies before a known element is dropped, since moving the element would blur it.
    while (known && cursor && !cursor.id) cursor = removed(cursor);
    const old = known ?? (fresh.id || cursor?.id ? null : cursor);
    if (old?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, cursor);
      continue;
    }
    if (old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old, cursor);
    morphNode(old, fresh);
  }
  while (cursor) cursor = removed(cursor);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function morphNode(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (fresh.hasAttribute("data-panel")) {
    Object.assign(old.dataset, fresh.dataset); // Its content is another panel's.
    old.toggleAttribute("data-once", fresh.hasAttribute("data-once"));
  } else if (!old.isEqualNode(fresh)) {
    const value = fresh.value; // Read first, as a select is about to give its options away.
    copyAttributes(old, fresh);
    if (old.localName !== "curve-chart") morphChildren(old, fresh);
    if (old.type === "checkbox") old.checked = fresh.checked;
    else if (old.matches("input, select") && old !== document.activeElement) old.value = value;
  }
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}
