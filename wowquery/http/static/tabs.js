// A row of tabs, which the arrow keys move along.

import { button } from "./dom.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

/** Fills the list, and returns the function that chooses a view. */
export function tabs(list, panel, views, onChosen) {
  const buttons = views.map((view, index) => {
    const keydown = ({ key }) => key in STEPS && choose(views.at((index + STEPS[key]) % views.length));
    return button(view.title, () => choose(view), { role: "tab", "aria-controls": panel.id, keydown });
  });

  function choose(view, focus = true) {
    buttons.forEach((tab, index) => {
      const chosen = views[index] === view;
      Object.assign(tab, { ariaSelected: String(chosen), tabIndex: chosen ? 0 : -1 });
      if (chosen && focus) tab.focus();
    });
    panel.ariaLabel = view.title;
    panel.replaceChildren(view.node);
    onChosen(view);
  }

  list.replaceChildren(...buttons);
  return choose;
}
