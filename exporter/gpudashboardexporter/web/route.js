// The address says what is shown, so that Back works and a link can be passed on.

/** Returns the chosen host, and the chosen GPU's label or "all". Either is empty if there is none. */
export function route() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  return { host: chosen.get("host") ?? "", gpu: chosen.get("gpu") ?? "" };
}

/**
 * @param {string} host
 * @param {string} [gpu]
 */
export const linkTo = (host, gpu = "") => `#${new URLSearchParams(Object.entries({ host, gpu }).filter(([, value]) => value))}`;

/** @param {string} gpu */
export const linkToGPU = (gpu) => linkTo(route().host, gpu);
