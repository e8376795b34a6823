import { byId, element, get, showProblem } from "./page.js";

const PAGE = 20;
const CPF = /^\d{3}\.?\d{3}\.?\d{3}-?\d{2}$/;

const currency = new Intl.NumberFormat("pt-BR", { style: "currency", currency: "BRL" });
const reais = (centavos) => currency.format(centavos / 100);
const clock = new Intl.DateTimeFormat("pt-BR", {
  ...Object.fromEntries(["day", "month", "hour", "minute", "second"].map((part) => [part, "2-digit"])),
  year: "numeric",
  timeZoneName: "short",
});
const words = (code) => code.replaceAll("_", " ");

// A column is its heading, how to fill it, and its class.
const WHEN = ["When", (row) => clock.format(new Date(row.created_at))];
const SALE = [
  ["Merchant", (row) => row.merchant_name ?? row.merchant_id ?? ""],
  ["MCC", (row) => row.mcc ?? ""],
  ["External id", (row) => row.external_id ?? ""],
  ["Amount", (row) => reais(row.amount), "money"],
];
const WHY = ["Why", ({ reason, details }) => {
  const rule = details?.limit ?? details?.fraud;
  return words(rule ? `${reason} (${rule})` : reason);
}];
const POCKET = [
  ["Pocket", ([name]) => name],
  ...["Available", "Held", "Owed"].map((part) => [part, ([, p]) => reais(p[part.toLowerCase()]), "money"]),
];

const rowsOf = (columns, items) => items.map((item) =>
  element("tr", "", ...columns.map(([, fill, style]) => element("td", style, fill(item)))));

function table(title, columns, items) {
  const head = element("tr", "", ...columns.map(([heading, , style]) => element("th", style, heading)));
  const grid = element("table", "", element("thead", "", head), element("tbody", "", ...rowsOf(columns, items)));
  grid.ariaLabel = title;
  const content = items.length ? element("div", "scrolls", grid) : element("p", "note", "None.");
  return element("section", "", element("h3", "", title), content);
}

async function list(title, columns, path, query) {
  let page = await get(path, { ...query, limit: PAGE });
  const section = table(title, columns, page.data);
  const more = element("button", "more", "Older");
  more.hidden = !page.next_cursor;
  more.addEventListener("click", async () => {
    more.disabled = true;
    try {
      page = await get(path, { ...query, limit: PAGE, cursor: page.next_cursor });
      section.querySelector("tbody").append(...rowsOf(columns, page.data));
      more.hidden = !page.next_cursor;
    } catch (error) {
      showProblem(error.message);
    }
    more.disabled = false;
  });
  section.append(more);
  return section;
}

async function findWallet(what, employer) {
  if (what.startsWith("wal_")) return [what];
  if (CPF.test(what) && employer) {
    const { data } = await get(`employers/${encodeURIComponent(employer)}/wallets`, { cpf: what });
    if (!data.length) throw new Error("This employer has no wallet with that CPF.");
    return [data[0].id];
  }
  // A card number must not be sent, since the URL would reach the logs of any proxy on the way.
  if (/^[\d -]{13,}$/.test(what) && !CPF.test(what)) throw new Error("That could be a card number. Use its token.");
  try {
    const card = await get(`cards/${encodeURIComponent(what)}`);
    return [card.wallet_id, `. This card is ${card.status}.`];
  } catch (error) {
    throw CPF.test(what) ? new Error("To look up a CPF, give its employer's id too.") : error;
  }
}

let latest = 0;

export async function lookUp(what, employer) {
  const search = ++latest;
  byId("wallet").replaceChildren();
  const [id, aboutCard = ""] = await findWallet(what, employer);
  const path = `wallets/${encodeURIComponent(id)}`;
  const [wallet, balances, ...lists] = await Promise.all([
    get(path),
    get(`${path}/balances`),
    list("Statement", [WHEN, ["Type", (row) => row.type], ...SALE], `${path}/statement`),
    list("Declines", [WHEN, WHY, ...SALE], `${path}/events`, { type: "decline", order: "newest" }),
  ]);
  // A slow answer must not replace that of a later search.
  if (search !== latest) return;
  byId("wallet").replaceChildren(
    element("h2", "", wallet.name),
    element("p", "note", `${wallet.id}, of ${wallet.employer_id}${aboutCard}`),
    table("Pockets", POCKET, Object.entries(balances.pockets)),
    ...lists);
}
