// Prints the stored values of some arrays as JSON. It is given to node on stdin, in the folder that holds zarrita.
import * as zarr from "zarrita";

const [url, ...names] = process.argv.slice(2);
const root = await zarr.open(new zarr.FetchStore(url), { kind: "group" });
/** @type {Record<string, number[]>} */
const found = {};
for (const name of names) {
  const { data } = await zarr.get(await zarr.open(root.resolve(name), { kind: "array" }));
  found[name] = Array.from(data, Number);
}
console.log(JSON.stringify(found));
