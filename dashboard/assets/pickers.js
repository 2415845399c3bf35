// Fixes the order of matches in Dash's dropdown, and its keyboard handling.
(() => {
  const TYPED_TITLE = "As typed";
  const dash = (window.dash_clientside ||= {});
  const places = new Map(); // each option's place in the list that the server sent
  let ordered = { text: "", first: null }; // the search for which the options were last put in order

  // The name itself comes before those that only contain it.
  // For "2.1", that is the newest 2.1.x.
  function closeness(value, typed) {
    const name = value.toLowerCase().replace(/^suite:/, "");
    const place = [name === typed, name.startsWith(`${typed}.`), name.startsWith(typed)].indexOf(true);
    return typed && place >= 0 ? place : 3;
  }

  function putInOrder(text, options, before = options) {
    const typed = (text || "").trim().toLowerCase();
    for (const { value } of options) if (!places.has(value)) places.set(value, places.size);
    const key = ({ value }) => closeness(value, typed) * 1e6 + places.get(value);
    const sorted = [...options].sort((one, other) => key(one) - key(other));
    const best = sorted.find(({ value }) => closeness(value, typed) < 3);
    ordered = { text: text || "", first: best?.value };
    return JSON.stringify(sorted) === JSON.stringify(before) ? dash.no_update : sorted;
  }

  dash.pickers = {
    orderWorkloads: (text, options) => putInOrder(text, options),

    // The index cannot list every variant or nightly, so what is typed is offered too.
    orderVersions(text, options, chosen) {
      const typed = (text || "").trim();
      const listed = options.filter(({ value, title }) => title !== TYPED_TITLE || chosen?.includes(value));
      const isKnown = !typed || listed.some(({ value }) => closeness(value, typed.toLowerCase()) < 2);
      const isPartial = /^[\d.]*\.$|^\d+$/.test(typed);
      const all = isKnown || isPartial ? listed : [...listed, { value: typed, label: typed, title: TYPED_TITLE }];
      return putInOrder(text, all, options);
    },
  };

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

  // Dash's Enter ticks the first option of a list that lags behind the typing, and in which those
  // that are ticked come first. So Enter waits for the list, and then ticks the closest match.
  document.addEventListener("keyup", (event) => {
    const { target } = event;
    if (!isEnterInSearch(event) || !target.value) return;
    const boxes = target.closest(".dash-dropdown-content").querySelectorAll("[role=option] input");
    const closest = [...boxes].find(({ value }) => value === ordered.first);
    const isReady = ordered.text === target.value && listHasCaughtUp(target) && (closest || !ordered.first);
    if (isReady && !closest) return;
    event.stopPropagation();
    if (!isReady) requestAnimationFrame(() => target.dispatchEvent(new KeyboardEvent("keyup", event)));
    else if (!closest.checked) closest.click();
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
