// Dash gives up on Plotly's 5 MB after 30 s, and leaves every chart blank without a word. It waits for
// a promise in that place for as long as it takes, so the script is fetched here, until it comes.
(() => {
  const PAGES_WITH_CHARTS = /^\/(trend|compare|(runs|regressions)\/\d)/;
  const RETRY_MS = 5000;
  let arrived, asked = false;
  window.Plotly = new Promise((resolve) => (arrived = resolve));

  function load() {
    asked = true;
    const script = document.createElement("script");
    script.src = document.querySelector("meta[name=plotly]").content;
    script.onload = () => {
      document.body.classList.remove("no-charts");
      arrived();
    };
    script.onerror = () => {
      document.body.classList.add("no-charts");
      script.remove();
      setTimeout(load, RETRY_MS);
    };
    document.head.append(script);
  }

  // While Dash starts and the server draws the page, and otherwise when a chart first shows.
  if (PAGES_WITH_CHARTS.test(location.pathname)) load();
  new MutationObserver(() => {
    if (!asked && document.querySelector(".graph")) load();
  }).observe(document.body, { childList: true, subtree: true });
})();
