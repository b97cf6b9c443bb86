"use strict";
// Every piece of data reaches the page as a text node or an attribute, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);
const VERDICTS = ["fail", "incomplete", "warn", "pass"];
const SYMBOLS = { fail: "✕", incomplete: "?", warn: "!", pass: "✓", info: "i", absent: "–" };
const SVG = new Set(["svg", "g", "rect", "line", "path", "text", "title"]);

function make(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

const numbers = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const figure = (value, unit = "") => (value == null ? "" : `${numbers.format(value)} ${unit}`.trim());
const percent = (value) => (Math.abs(value) < 0.05 ? "0.0" : (value > 0 ? "+" : "−") + Math.abs(value).toFixed(1));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const badge = (state) => make("span", { class: `badge ${state}` }, `${SYMBOLS[state]} ${state.toUpperCase()}`);
const labelOf = (node) => node.name + (node.data ? ` (${node.data})` : "");
const nodeButton = (node) => make("button", { class: "plain", click: () => openNode(node) }, labelOf(node));

function item(state, ...content) {
  return make("div", { class: "item" }, make("div", {}, badge(state)), make("div", {}, ...content));
}

function findingItem(state, message, action) {
  return item(state, make("p", {}, message), action ? make("p", { class: "do" }, action) : null);
}

// Columns from `firstNumber` on are aligned as numbers.
function list(headings, rows, firstNumber = Infinity) {
  const cells = (tag, row) => row.map((cell, at) => make(tag, { class: at >= firstNumber ? "number" : null }, cell));
  const lines = rows.map((row) => make("tr", {}, cells("td", row)));
  return make("table", { class: "list" }, headings && make("tr", {}, cells("th", headings)), lines);
}
