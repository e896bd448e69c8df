// Tells the server the browser's time zone, in a cookie, so that pages and reports go by the reader's days.

const COOKIE = "twokey_zone";
const YEAR = 365 * 24 * 60 * 60;

const page = document.documentElement.dataset;
const browsers = Intl.DateTimeFormat().resolvedOptions().timeZone;
const cookie = `${COOKIE}=${encodeURIComponent(browsers)}`;
const remembered = () => document.cookie.split("; ").includes(cookie);

const news = !remembered();
// biome-ignore lint/suspicious/noDocumentCookie: cookieStore needs HTTPS, and the cookie must be set before the next line.
document.cookie = `${cookie}; path=/; max-age=${YEAR}; samesite=lax`;
// This page was made before the server knew. The sign-in page usually tells it first.
if (news && remembered() && page.browserZone && page.browserZone !== browsers) {
  if (document.querySelector("main.report")) location.reload();
  else adopt();
}

/** The zone that this page shows times in. */
export const zone = known(page.zone) ? page.zone : "UTC";

function adopt() {
  for (const link of document.querySelectorAll("a[data-zoned]")) {
    if (link instanceof HTMLAnchorElement) link.search = new URLSearchParams({ tz: browsers }).toString();
  }
  const label = document.getElementById("zone");
  if (label && !document.querySelector("main.evidence")) label.textContent = page.zone = browsers;
}

/**
 * Reports whether this browser has a zone's rules. If not, the page says that its times are in UTC.
 * @param {string | undefined} timeZone
 */
function known(timeZone) {
  try {
    new Intl.DateTimeFormat(undefined, { timeZone });
    return true;
  } catch {
    document.getElementById("zone")?.replaceChildren("UTC");
    return false;
  }
}
