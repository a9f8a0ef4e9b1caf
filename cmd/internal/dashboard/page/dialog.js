import {h, render} from './dom.js';

// confirm asks before it calls act with the form's values. If that fails, the dialog stays open and says why.
export function confirm({title, text, fields, verb, danger, act}) {
  const dialog = document.getElementById('dialog'), key = {};
  const show = (busy, failure) => render(dialog, h('form', {key, onsubmit},
    h('h2', {id: 'dialog-title'}, title), h('p', text), h('.fields', fields),
    failure && h('p.failure', {role: 'alert'}, failure.message),
    h('.actions',
      h('button', {type: 'button', onclick: () => dialog.close()}, 'Back'),
      h('button', {id: 'confirm', class: danger ? 'danger solid' : 'solid', disabled: busy}, verb))));
  function onsubmit(event) {
    event.preventDefault();
    show(true);
    act(new FormData(event.target)).then(() => dialog.close(), failure => show(false, failure));
  }
  show(false);
  dialog.showModal();
}
