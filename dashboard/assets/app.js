// The browser's half of the dashboard: links and view controls change the address, which the
// server draws. Text from the server is only ever set as text.
(() => {
  const NOT_PAGES = /^\/(api|docs|login|unsubscribe|metrics|healthz|assets)(\/|$)/;
  const SILENCE_MS = 20000;
  const $ = (selector) => document.querySelector(selector);
  const dash = (window.dash_clientside ||= {});
  let heardAt = Date.now(), silent = false, shown = null, toTop = false, fading;

  function go(href) {
    const next = new URL(href, location.href);
    if (next.href === location.href) return;
    toTop = subject(next) !== subject(location);
    history.pushState(null, "", next);
    dispatchEvent(new PopStateEvent("popstate"));
  }

  // A filter or another page of a table keeps its place; another subject starts at the top.
  function subject(url) {
    const query = new URLSearchParams(url.search);
    return [url.pathname, query.get("op"), query.get("case")].join();
  }

  function notify(text, { failed = false, link = null } = {}) {
    const notice = $("#notice");
    notice.replaceChildren(text, ...(link ? [" ", link] : []));
    notice.className = failed ? "failed" : "";
    clearTimeout(fading);
    if (!failed) fading = setTimeout(() => notice.replaceChildren(), 4000);
  }

  function setParameter(control) {
    const url = new URL(location.href);
    for (const name of ["page", ...(control.dataset.clears || "").split(" ")]) url.searchParams.delete(name);
    if (control.value.trim()) url.searchParams.set(control.name, control.value.trim());
    else url.searchParams.delete(control.name);
    go(url);
  }

  function closeSearch() {
    if (!$("#search").value) return;
    dash.set_props("search", { value: "" });
    $("#page").focus({ preventScroll: true });
  }

  // Not through Dash's n_clicks, which also calls the server whenever a button is drawn.
  function press({ action, of }) {
    if (!$(".acting")) dash.set_props("press", { data: { action, of, at: Date.now() } });
  }

  async function copy(text) {
    if (navigator.clipboard) await navigator.clipboard.writeText(text.textContent);
    else {
      getSelection().selectAllChildren(text); // a page served over plain HTTP has no clipboard
      document.execCommand("copy");
    }
    notify("Copied.");
  }

  function switchTheme() {
    const dark = getComputedStyle(document.documentElement).colorScheme === "dark";
    localStorage.theme = document.documentElement.dataset.theme = dark ? "light" : "dark";
  }

  addEventListener("popstate", () => {
    if (shown !== location.href.split("#")[0]) document.body.classList.add("loading");
    if ($("#notice.failed")) notify("");
  });

  document.addEventListener("click", (event) => {
    const { target } = event, link = target.closest("a[href]");
    if (target.closest("#theme")) switchTheme();
    if (target.closest("#notice") && !link) notify("");
    if (target.matches("[data-action]")) press(target.dataset);
    if (target.matches("[data-copy]")) copy(target.nextElementSibling);
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || NOT_PAGES.test(link.pathname)) return;
    event.preventDefault();
    if (link.hash) return $(link.hash).focus();
    const url = new URL(link.href), testbed = new URLSearchParams(location.search).get("testbed");
    if (link.closest("nav") && testbed) url.searchParams.set("testbed", testbed);
    closeSearch();
    go(url);
  });

  document.addEventListener("change", ({ target }) => target.closest(".view") && setParameter(target));

  document.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = $("#search").value.trim();
    if (!event.target.matches(".search") || !text) return;
    closeSearch();
    go(`/search?${new URLSearchParams({ q: text })}`);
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

  // Dash gives up on Plotly's 5 MB after 30 s, and leaves every chart blank without a word. It waits
  // for a promise in that place for as long as it takes, so the script is fetched here, when first needed.
  const plotly = document.createElement("script");
  plotly.src = "/_dash-component-suites/plotly/package_data/plotly.min.js";
  plotly.onerror = () => notify("The charts could not be loaded. Reload the page.", { failed: true });
  window.Plotly = new Promise((loaded) => (plotly.onload = loaded));

  new MutationObserver(() => {
    if (!plotly.isConnected && $(".graph")) document.head.append(plotly);
  }).observe(document.body, { childList: true, subtree: true });

  dash.torchtrend = {
    // Never while an answer is awaited: Dash would drop it, and a slow page would never be drawn.
    tick(count, drawing) {
      if (document.hidden) heardAt = Date.now();
      if (!silent && Date.now() - heardAt > SILENCE_MS) {
        silent = true;
        notify("The server does not answer, so this page may be out of date. Check that it runs, or reload to log in again.", { failed: true });
      }
      return drawing || document.hidden ? dash.no_update : count;
    },

    drawn({ title, view }) {
      heardAt = Date.now();
      if (silent) notify("");
      silent = false;
      shown = view.slice(view.indexOf(" ") + 1).split("#")[0];
      document.title = `${title} · torchtrend`;
      document.body.classList.remove("loading");
      const section = `/${location.pathname.split("/")[1]}`;
      for (const link of document.querySelectorAll("nav a"))
        link.ariaCurrent = link.pathname === section ? "page" : null;
      if (toTop) {
        scrollTo(0, 0);
        $("#page").focus({ preventScroll: true });
      }
      toTop = false;
    },

    acted({ message, href, failed, login }, done) {
      const next = new URLSearchParams({ next: location.pathname + location.search });
      const link = Object.assign(document.createElement("a"), { href: `/login?${next}`, textContent: "Log in" });
      if (href) go(href);
      notify(message, { failed, link: login && link });
      return failed ? dash.no_update : (done || 0) + 1;
    },

    pointed() {
      const href = dash.callback_context.triggered[0]?.value?.points[0].customdata;
      if (href) go(href);
    },
  };
})();
