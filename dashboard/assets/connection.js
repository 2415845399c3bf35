// Dash gives up on a callback that fails, without a word. So each one passes through here: a failure
// is told to the reader, and Dash hears only that nothing has changed, and goes on asking.
window.torchtrendConnection = (() => {
  const PATIENCE_MS = 60000;
  const TROUBLES = {
    offline: "Offline: the server does not answer, so this page may be out of date. It will catch up by itself.",
    database: "The database does not answer, so this page may be out of date. It will catch up by itself.",
    token: "You are logged out, or your token was revoked, so this page is no longer updated.",
  };
  const plainFetch = window.fetch;
  let shown = null;

  const connection = {
    drawing: 0, // requests for the page that have no answer yet
    onLostAction() {},

    loginLink() {
      const next = new URLSearchParams({ next: location.pathname + location.search });
      return Object.assign(document.createElement("a"), { href: `/login?${next}`, textContent: "Log in" });
    },

    show(trouble) {
      if (trouble === shown) return;
      shown = trouble;
      const link = trouble === "token" ? [" ", connection.loginLink()] : [];
      document.querySelector("#connection").replaceChildren(TROUBLES[trouble] || "", ...link);
    },
  };

  async function ask(address, request) {
    try {
      const answer = await plainFetch(address, { ...request, signal: AbortSignal.timeout(PATIENCE_MS) });
      await answer.clone().arrayBuffer(); // the line may break in the middle of the body
      return answer.ok ? { answer } : { trouble: answer.status === 401 ? "token" : "offline" };
    } catch {
      return { trouble: "offline" };
    }
  }

  window.fetch = async (address, request) => {
    if (!String(address).includes("_dash-update-component")) return plainFetch(address, request);
    const { output } = JSON.parse(request.body), draws = output.includes("drawn.data");
    connection.drawing += draws;
    const { answer, trouble } = await ask(address, request);
    connection.drawing -= draws;
    if (trouble) connection.show(trouble);
    if (trouble && output === "outcome.data") connection.onLostAction(trouble);
    return answer || new Response(null, { status: 204 });
  };

  return connection;
})();
