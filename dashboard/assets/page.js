// The browser's half of the dashboard: links and view controls change the address, which the
// server draws. Text from the server is only ever set as text.
(() => {
  const NOT_PAGES = /^\/(api|docs|login|unsubscribe|metrics|healthz|assets)(\/|$)/;
  const $ = (selector) => document.querySelector(selector);
  const dash = (window.dash_clientside ||= {});
  const connection = window.torchtrendConnection;
  let shownHref = null, afterDraw = null, noticeTimer;
  history.scrollRestoration = "manual"; // the browser would scroll before the page is drawn
  let pressedButton = null, awaitedActions = Infinity;

  function navigate(href) {
    const next = new URL(href, location.href);
    if (next.href === location.href) return;
    afterDraw = subject(next) === subject(location) ? afterDraw : scrollToTop;
    history.replaceState({ top: scrollY }, "");
    history.pushState(null, "", next);
    dispatchEvent(new PopStateEvent("popstate"));
  }

  function scrollToTop() {
    scrollTo(0, 0);
    $("#page").focus({ preventScroll: true });
  }

  // Changing a filter keeps the scroll position. A page about another subject starts at the top.
  function subject(url) {
    const query = new URLSearchParams(url.search);
    return [url.pathname, query.get("op"), query.get("case")].join();
  }

  function scrollToPanelOf(link) {
    const slot = link.closest("main > div");
    afterDraw = () => slot.firstElementChild?.scrollIntoView();
  }

  // A download link may have been drawn before the filter was typed, so it is updated on a click.
  function applyTypedFilter(link) {
    const url = new URL(link.href), typed = $(".view input[name=q]").value.trim();
    if (typed) url.searchParams.set("workloads", typed);
    else url.searchParams.delete("workloads");
    link.href = url;
  }

  function notify(text, { failed = false, lasting = failed, link = null } = {}) {
    const notice = $("#notice");
    notice.replaceChildren(text, ...(link ? [" ", link] : []));
    notice.className = failed ? "failed" : "";
    clearTimeout(noticeTimer);
    if (!lasting) noticeTimer = setTimeout(() => notice.replaceChildren(), 4000);
  }

  function setParameter(control) {
    const url = new URL(location.href);
    for (const name of ["page", ...(control.dataset.clears || "").split(" ")]) url.searchParams.delete(name);
    if (control.value.trim()) url.searchParams.set(control.name, control.value.trim());
    else url.searchParams.delete(control.name);
    navigate(url);
  }

  function closeSearch() {
    if (!$("#search").value) return;
    dash.set_props("search", { value: "" });
    $("#page").focus({ preventScroll: true });
  }

  // This avoids Dash's n_clicks, which also calls the server whenever a button is drawn.
  // Buttons are locked until the page shows the result, as another may move under the pointer.
  function press(button) {
    if ($(".acting")) return;
    document.body.classList.add("acting");
    pressedButton = button;
    const { action, target } = button.dataset;
    dash.set_props("press", { data: { action, target, at: Date.now() } });
  }

  function releaseButtons() {
    document.body.classList.remove("acting");
    awaitedActions = Infinity;
  }

  async function copy(text) {
    if (navigator.clipboard) await navigator.clipboard.writeText(text.textContent);
    else {
      getSelection().selectAllChildren(text); // a page served over plain HTTP has no clipboard
      document.execCommand("copy");
    }
    notify("Copied.");
  }

  // Dash's own upload would go through a callback, whose body is limited to far less.
  function importBundle() {
    const picker = Object.assign(document.createElement("input"), { type: "file" });
    picker.onchange = async () => {
      notify("Importing…", { lasting: true });
      try {
        const answer = await fetch("/api/v1/bundles", { method: "POST", body: picker.files[0] });
        const { message, detail } = await answer.json(), login = answer.status === 401;
        notify(login ? "This needs a token." : message || detail, {
          failed: !answer.ok, lasting: true, link: login && connection.loginLink(),
        });
      } catch {
        notify("The server did not answer. Importing the bundle again does no harm.", { failed: true });
      }
    };
    picker.click();
  }

  function switchTheme() {
    const dark = getComputedStyle(document.documentElement).colorScheme === "dark";
    localStorage.theme = document.documentElement.dataset.theme = dark ? "light" : "dark";
  }

  // Charts and dropdowns take their room a moment after the draw, so this waits for the height.
  function scrollBackTo(top, frames = 60) {
    scrollTo(0, top);
    if (Math.abs(scrollY - top) > 1 && frames) requestAnimationFrame(() => scrollBackTo(top, frames - 1));
  }

  function restoreScroll() {
    const top = history.state?.top;
    if (top !== undefined) afterDraw = () => scrollBackTo(top);
  }

  restoreScroll(); // after a reload, or on the way back from another site
  let scrollTimer;
  addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(() => $(".loading") || history.replaceState({ top: scrollY }, ""), 150);
  });

  addEventListener("popstate", () => {
    restoreScroll();
    if (shownHref !== location.href.split("#")[0]) document.body.classList.add("loading");
    if ($("#notice.failed")) notify("");
  });

  document.addEventListener("click", (event) => {
    const { target } = event, link = target.closest("a[href]");
    if (target.closest("#theme")) switchTheme();
    if (target.closest("#notice") && !link) notify("");
    if (target.matches("[data-action]") && event.detail < 2) press(target);
    if (target.matches("[data-copy]")) copy(target.nextElementSibling);
    if (target.matches("[data-import]")) importBundle();
    if (link?.matches("[data-filtered]")) applyTypedFilter(link);
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || NOT_PAGES.test(link.pathname)) return;
    event.preventDefault();
    if (link.hash) return $(link.hash).focus();
    const url = new URL(link.href), testbed = new URLSearchParams(location.search).get("testbed");
    if (link.closest("nav") && testbed) url.searchParams.set("testbed", testbed);
    closeSearch();
    if (link.closest(".pager") || url.searchParams.has("family")) scrollToPanelOf(link);
    navigate(url);
  });

  document.addEventListener("change", ({ target }) => target.closest(".view") && setParameter(target));

  document.addEventListener("submit", (event) => {
    if (event.target.matches("#logout")) return;
    event.preventDefault();
    const text = $("#search").value.trim();
    if (!event.target.matches(".search") || !text) return;
    closeSearch();
    navigate(`/search?${new URLSearchParams({ q: text })}`);
  });

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (key === "/" && !target.matches("input, textarea, select")) {
      event.preventDefault();
      $("#search").focus();
    }
    if (!target.closest(".search")) return;
    if (key === "Escape") closeSearch();
    if (key === "ArrowDown" || key === "ArrowUp") {
      event.preventDefault();
      const stops = [...document.querySelectorAll(".search input, .search a")];
      stops[stops.indexOf(target) + (key === "ArrowDown" ? 1 : -1)]?.focus();
    }
  });

  connection.onLostAction = (problem) => {
    releaseButtons();
    const text = "The server did not answer, so this may not have been done. Look again once it is back.";
    notify(problem === "token" ? "This was not done: log in first." : text, { failed: true });
  };

  dash.torchtrend = {
    // A tick is skipped while a page is awaited. Dash would drop that answer, and a slow page would never show.
    onTick: (count) => (connection.pendingDraws || document.hidden ? dash.no_update : count),

    onDraw({ title, href, actions_done, database_down }) {
      connection.show(database_down ? "database" : null);
      if (actions_done >= awaitedActions) releaseButtons();
      shownHref = href.split("#")[0];
      if (shownHref !== location.href.split("#")[0]) return; // a late answer for the page before
      document.title = `${title} · torchtrend`;
      document.body.classList.remove("loading");
      const section = `/${location.pathname.split("/")[1]}`;
      for (const link of document.querySelectorAll("nav a"))
        link.ariaCurrent = link.pathname === section ? "page" : null;
      $("#login").href = connection.loginLink().href;
      afterDraw?.();
      afterDraw = null;
    },

    onOutcome({ message, href, failed, login, target }, before) {
      if (href) navigate(href);
      notify(message, { failed, link: login && connection.loginLink() });
      if (target) pressedButton.dataset.target = target;
      if (failed) {
        releaseButtons();
        return dash.no_update;
      }
      const { action } = pressedButton.dataset, counts = { ...before, [action]: (before?.[action] || 0) + 1 };
      awaitedActions = Object.values(counts).reduce((sum, count) => sum + count);
      return counts;
    },

    onChartClick() {
      const href = dash.callback_context.triggered[0]?.value?.points[0].customdata;
      if (href) navigate(href);
    },
  };
})();
