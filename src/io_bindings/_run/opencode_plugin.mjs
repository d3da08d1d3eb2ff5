// The plugin that loads the fetch hook into opencode, whose executable ignores NODE_OPTIONS.
import hook from "./fetch_hook.cjs";

globalThis.fetch = hook.wrapFetch(globalThis.fetch);
hook.reportLoaded();

export const SseMachine = async () => ({});
