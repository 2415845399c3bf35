// Fixes the keyboard handling of Dash's dropdown.
(() => {
  const isEnterInSearch = ({ key, target }) => key === "Enter" && target.matches(".dash-dropdown-search");

  function listHasCaughtUp(search) {
    const words = search.value.toLowerCase().split(/\s+/);
    const options = search.closest(".dash-dropdown-content").querySelectorAll("[role=option]");
    return [...options].every((option) => {
      const searched = `${option.querySelector("input").value} ${option.textContent}`.toLowerCase();
      return words.every((word) => searched.includes(word));
    });
  }

  // Enter would submit the form around the picker, and so start a run that is half chosen.
  document.addEventListener("keydown", (event) => isEnterInSearch(event) && event.preventDefault());

  // Enter ticks the first option of a list that lags behind the typing, so it waits for the list.
  document.addEventListener("keyup", (event) => {
    if (!isEnterInSearch(event) || listHasCaughtUp(event.target)) return;
    event.stopPropagation();
    const { target } = event;
    requestAnimationFrame(() => target.dispatchEvent(new KeyboardEvent("keyup", event)));
  }, { capture: true });

  // "Select all listed" waits for the list too, or it would take what the search has just ruled out.
  document.addEventListener("click", (event) => {
    const button = event.target.closest(".dash-dropdown-action-button");
    const search = button?.closest(".dash-dropdown-content").querySelector(".dash-dropdown-search");
    if (!search || listHasCaughtUp(search)) return;
    event.stopPropagation();
    requestAnimationFrame(() => button.click());
  }, { capture: true });

  // In Dash, Tab stops at a field that screen readers cannot see. This makes it stop at the picker.
  new MutationObserver(() => {
    for (const picker of document.querySelectorAll(".dash-dropdown[tabindex='-1']")) picker.tabIndex = 0;
  }).observe(document.body, { childList: true, subtree: true });
})();
