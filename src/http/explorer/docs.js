// Shows /openapi.json as a page.

import { getJson } from "./api.js";
import { byId, element, showProblem, table } from "./dom.js";

/**
 * @typedef {{name: string, in: string, required?: boolean, description?: string, schema?: {enum?: string[]}}} Parameter
 * @typedef {{description: string, content?: Record<string, unknown>}} Reply
 * @typedef {{summary?: string, parameters?: Parameter[], responses: Record<string, Reply>}} Operation
 * @typedef {{info: {description: string}, paths: Record<string, Record<string, Operation>>}} Description
 */

/** @type {(parameter: Parameter) => string[]} */
function parameterRow({ name, in: place, required, description = "", schema }) {
  const choices = schema?.enum ? ` One of ${schema.enum.join(", ")}.` : "";
  return [name, required ? `${place}, required` : place, description + choices];
}

/** @type {(method: string, path: string, operation: Operation) => HTMLElement} */
function section(method, path, { summary = "", parameters = [], responses }) {
  const types = Object.keys(responses["200"]?.content ?? {});
  return element(
    "section",
    {},
    element("h2", {}, element("code", {}, `${method.toUpperCase()} ${path}`)),
    element("p", {}, summary),
    table(["Parameter", "In", "Meaning"], parameters.map(parameterRow)),
    element("p", {}, "Gives ", element("code", {}, types.join(", "))),
  );
}

/** @param {Description} description */
function show({ info, paths }) {
  const sections = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => section(method, path, operation)),
  );
  byId("routes", HTMLElement).append(element("p", {}, info.description), ...sections);
}

getJson("openapi.json").then(show, showProblem);
