// Views describe what they show, and render changes only what differs, so that a selection, the focus
// and a scroll position outlive an update. A string is always text: nothing here parses markup.

const svgTags = new Set(['svg', 'path']);
const shown = new WeakMap(); // each element's last description

// h describes an element, as in h('td.number', {title}, 7). A child that is false or null shows nothing, but holds its place.
// Beside attributes and on… handlers, props may have: key, a change of which replaces the element; vars, for CSS variables;
// and mount, which is given the new element and from then on owns its contents.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const props = children[0]?.constructor === Object ? children.shift() : {};
  return new Description(tag || 'div', {...props, class: [...classes, props.class].filter(Boolean).join(' ') || null}, children);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, {tag, props, children});
  }
}

export function render(parent, ...children) {
  let node = parent.firstChild;
  for (const child of children.flat(Infinity)) {
    const next = child instanceof Description ? element(node, child) : text(node, child);
    if (next !== node) {
      if (node) node.replaceWith(next);
      else parent.append(next);
    }
    node = next.nextSibling;
  }
  while (node) {
    const surplus = node;
    node = node.nextSibling;
    surplus.remove();
  }
}

function text(node, value) {
  const data = value === false || value == null ? '' : String(value);
  if (node?.nodeType !== Node.TEXT_NODE) return document.createTextNode(data);
  if (node.data !== data) node.data = data;
  return node;
}

function element(node, description) {
  const {tag, props, children} = description;
  let old = node && shown.get(node);
  if (old?.tag !== tag || old.props.key !== props.key) {
    node = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
    old = null;
  }
  for (const name in {...old?.props, ...props}) {
    if (props[name] !== old?.props[name]) setProp(node, name, props[name], old?.props[name]);
  }
  shown.set(node, description);
  if (!props.mount) render(node, children);
  else if (!old) props.mount(node);
  return node;
}

function setProp(node, name, value, old) {
  if (name === 'key' || name === 'mount') return;
  if (name === 'vars') {
    for (const variable in {...old, ...value}) {
      if (value?.[variable] !== old?.[variable]) node.style.setProperty('--' + variable, value?.[variable] ?? '');
    }
  } else if (name.startsWith('on')) {
    node[name] = value;
  } else if (name === 'value' && node instanceof HTMLInputElement) {
    // Once a field has been typed in, it ignores the attribute. While it has the focus, it is ahead of us.
    if (node !== document.activeElement) node.value = value ?? '';
  } else if (value === false || value == null) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value);
  }
}
