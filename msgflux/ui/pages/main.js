// Draws the page that the address names.
//
//   requests.js  the list of a folder, with filters.js above it and overview.js beside it
//   tape.js      one tape, and feedback on it, with correction.js
//   compare.js   two tapes side by side
//   report.js    a saved evaluation, and its cases
//   frame.js     what is around each page; parts.js, dom.js and server.js are their tools

import { comparePage } from "./compare.js";
import { showProblem } from "./frame.js";
import { casePage, reportPage } from "./report.js";
import { requestsPage } from "./requests.js";
import { get, Problem } from "./server.js";
import { tapePage } from "./tape.js";

const pages = {
  folder: { "": requestsPage, tape: tapePage, compare: comparePage },
  report: { "": reportPage, case: casePage },
};

try {
  const site = await get("site");
  const name = location.pathname.split("/").at(-1);
  if (!Object.hasOwn(pages[site.kind], name)) throw new Problem("No such page", "The address is wrong.");
  await pages[site.kind][name](site);
} catch (error) {
  showProblem(error);
}
