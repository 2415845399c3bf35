// Dash silently gives up on a callback that fails, so this wraps its requests. A failure shows a
// banner, and Dash gets the answer that nothing has changed, which makes it keep asking.
window.torchtrendConnection = (() => {
  const TIMEOUT_MS = 60000;
  const BANNERS = {
    offline: "Offline: the server does not answer, so this page may be out of date. It will catch up by itself.",
    database: "The database does not answer, so this page may be out of date. It will catch up by itself.",
    token: "You are logged out, or your token was revoked, so this page is no longer updated.",
  };
  const originalFetch = window.fetch;
  let shownProblem = null;

  const connection = {
    pendingDraws: 0, // requests for the page that have no answer yet
    onLostAction() {},

    loginLink() {
      const next = new URLSearchParams({ next: location.pathname + location.search });
      return Object.assign(document.createElement("a"), { href: `/login?${next}`, textContent: "Log in" });
    },

    show(problem) {
      if (problem === shownProblem) return;
      shownProblem = problem;
      const link = problem === "token" ? [" ", connection.loginLink()] : [];
      document.querySelector("#connection").replaceChildren(BANNERS[problem] || "", ...link);
    },
  };

  async function tryFetch(address, request) {
    try {
      const answer = await originalFetch(address, { ...request, signal: AbortSignal.timeout(TIMEOUT_MS) });
      await answer.clone().arrayBuffer(); // the connection may break in the middle of the body
      return answer.ok ? { answer } : { problem: answer.status === 401 ? "token" : "offline" };
    } catch {
      return { problem: "offline" };
    }
  }

  window.fetch = async (address, request) => {
    if (!String(address).includes("_dash-update-component")) return originalFetch(address, request);
    const { output } = JSON.parse(request.body), draws = output.includes("state.data");
    connection.pendingDraws += draws;
    const { answer, problem } = await tryFetch(address, request);
    connection.pendingDraws -= draws;
    if (problem) connection.show(problem);
    if (problem && output === "outcome.data") connection.onLostAction(problem);
    return answer || new Response(null, { status: 204 });
  };

  return connection;
})();
