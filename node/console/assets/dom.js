// Views describe elements with `h`, and `patch` makes the page match while touching as little as it can, so that focus,
// selections and half-typed input outlive each update. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";

// Controls, other than tab and newline, and the characters that reorder text or break its lines.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** Each node's key among its siblings, and the props that it was last given. */
const drawn = new WeakMap();

/**
 * Describes an element: `h("td.number", { title }, children…)`. The props are optional. A `key` names it among
 * its siblings; without one, its place does. Children may be nested in arrays, and null, false and "" are left out.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? children.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ");
  return new Description(tag, { ...props, class: className || null }, children);
}

export function patch(parent, children) {
  const wanted = byKey([children], "", new Map());
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let cursor = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = kept.get(key) ?? create(parent, key, child);
    update(node, child);
    if (node !== cursor && kept.has(key) && isInUse(node)) {
      // Moving it would drop the focus or the selection, so its neighbours move instead.
      while (cursor !== node) {
        cursor = cursor.nextSibling;
        parent.append(cursor.previousSibling);
      }
    }
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function byKey(children, path, found) {
  children.forEach((child, place) => {
    if (Array.isArray(child)) {
      byKey(child, `${path}${place}.`, found);
    } else if (child != null && child !== false && child !== "") {
      let key = `${path}${child.tag ?? "text"}:${child.props?.key ?? place}`;
      if (found.has(key)) key += `:${place}`;
      found.set(key, child);
    }
  });
  return found;
}

function create(parent, key, child) {
  let node;
  if (!(child instanceof Description)) node = document.createTextNode("");
  else if (child.tag === "svg" || parent.namespaceURI === SVG) node = document.createElementNS(SVG, child.tag);
  else node = document.createElement(child.tag);
  drawn.set(node, { key, props: {} });
  return node;
}

function update(node, child) {
  if (!(child instanceof Description)) {
    const text = visible(child);
    // Changing the text that a selection starts or ends in would undo the selection.
    if (node.data !== text && !selectionEnds().includes(node)) node.data = text;
    return;
  }
  const record = drawn.get(node);
  for (const name of Object.keys({ ...record.props, ...child.props })) {
    if (name !== "key" && record.props[name] !== child.props[name]) setProp(node, name, child.props[name]);
  }
  record.props = child.props;
  patch(node, child.children);
}

function setProp(element, name, value) {
  if (name.startsWith("on")) element[name] = value || null;
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : visible(value));
  // An input that has been typed in no longer follows its attribute.
  if (name === "value" && element instanceof HTMLInputElement && element.value !== String(value ?? "")) {
    element.value = value ?? "";
  }
}

function visible(value) {
  return String(value).replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
    return `‹U+${code}›`;
  });
}

function selectionEnds() {
  const selection = getSelection();
  return selection.isCollapsed ? [] : [selection.anchorNode, selection.focusNode];
}

function isInUse(node) {
  return [document.activeElement, ...selectionEnds()].some((used) => node.contains(used));
}
