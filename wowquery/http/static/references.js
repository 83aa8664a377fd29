// Adds to a descriptor what its references lead to, from the descriptors of the models at their other ends.

import { ask } from "./server.js";

const NO_AGGREGATE = { groups: [], metrics: [] };

/** A target's fields, by their paths from the record that names it, with only the uses that the reference allows. */
function fieldsThrough(reference, target) {
  const offered = target.fields.filter(({ path }) => path === "aggregateId" || path.startsWith("state."));
  return offered.map((field) => ({
    ...field,
    path: `refs.${reference.name}.${field.path}`,
    filter: { operators: reference.filter ? field.filter.operators.filter((each) => each !== "element-match") : [] },
    sort: { paged: reference.sort.paged && field.sort.paged },
    aggregate: reference.aggregate ? field.aggregate : NO_AGGREGATE,
  }));
}

/** A predicate on another model's snapshots may not test their deletion. */
function predicateLevel({ fields, elements }) {
  return { fields: fields.filter(({ path }) => path !== "deleted"), elements };
}

/** Each of its `related` offers is a filter, lacking only a predicate, and the level that builds that. */
export async function withReferences(descriptor, models, signal) {
  const { references, referrers } = descriptor;
  const names = new Set([...references.map((each) => each.target), ...referrers.map((each) => each.model)]);
  const pathOf = (name) => models.find((each) => each.name === name && each.kind === "snapshot").path;
  const describe = async (name) => [name, await ask({ path: pathOf(name) }, signal)];
  const others = new Map(await Promise.all([...names].map(describe)));
  const offer = (label, model, node) => ({ label, node, level: predicateLevel(others.get(model)) });
  const single = references.filter((each) => !each.many);
  return {
    ...descriptor,
    fields: [...descriptor.fields, ...single.flatMap((each) => fieldsThrough(each, others.get(each.target)))],
    related: [
      ...references
        .filter((each) => each.many && each.filter)
        .map(({ name, target }) => offer(`(one of refs.${name})`, target, { op: "element-match", field: `refs.${name}` })),
      ...referrers.map((each) => offer(`(${each.reference} of a ${each.model})`, each.model, { op: "referrers", ...each })),
    ],
  };
}
