// Dash gives up on Plotly's 5 MB of script after 30 s, and silently leaves every chart blank. If
// window.Plotly is a promise, it waits without a limit. So the script is fetched here, with retries.
(() => {
  const PAGES_WITH_CHARTS = /^\/(trend|compare|(runs|regressions)\/\d)/;
  const RETRY_MS = 5000;
  let resolvePlotly, requested = false;
  window.Plotly = new Promise((resolve) => (resolvePlotly = resolve));

  function load() {
    requested = true;
    const script = document.createElement("script");
    script.src = document.querySelector("meta[name=plotly]").content;
    script.onload = () => {
      document.documentElement.classList.remove("no-charts");
      resolvePlotly();
    };
    script.onerror = () => {
      document.documentElement.classList.add("no-charts");
      script.remove();
      setTimeout(load, RETRY_MS);
    };
    document.head.append(script);
  }

  // Pages with charts fetch it while Dash starts. Others fetch it when a chart first shows.
  if (PAGES_WITH_CHARTS.test(location.pathname)) load();
  new MutationObserver(() => {
    if (!requested && document.querySelector(".graph")) load();
  }).observe(document.documentElement, { childList: true, subtree: true });
})();
