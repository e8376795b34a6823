import { drawCluster } from "./cluster.js";
import { byId, showProblem } from "./page.js";
import { lookUp } from "./wallets.js";

const REFRESH_MS = 2000;
let timer;

async function refreshCluster() {
  try {
    await drawCluster();
    if (!byId("cluster").hidden) showProblem(null);
  } catch (error) {
    showProblem(error.message);
  }
  clearTimeout(timer);
  if (!byId("cluster").hidden) timer = setTimeout(refreshCluster, REFRESH_MS);
}

function showPage() {
  const wanted = location.hash === "#wallets" ? "wallets" : "cluster";
  const page = sessionStorage.token ? wanted : "sign-in";
  for (const id of ["sign-in", "cluster", "wallets"]) byId(id).hidden = id !== page;
  document.querySelector("nav").hidden = page === "sign-in";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${page}` ? "page" : null;
  }
  if (page === "sign-in") for (const id of ["wallet", "nodes"]) byId(id).replaceChildren();
  showProblem(null);
  clearTimeout(timer);
  if (page === "cluster") refreshCluster();
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", async (event) => {
    event.preventDefault();
    showProblem(null);
    try {
      await handle(event.target);
    } catch (error) {
      showProblem(error.message);
    }
  });
}

onSubmit("sign-in", (form) => {
  sessionStorage.token = form.token.value.trim().replace(/^Bearer\s+/i, "");
  form.reset();
  showPage();
});
onSubmit("search", (form) => lookUp(form.what.value.trim(), form.employer.value.trim()));
byId("sign-out").addEventListener("click", () => {
  delete sessionStorage.token;
  showPage();
});
addEventListener("hashchange", showPage);
showPage();
