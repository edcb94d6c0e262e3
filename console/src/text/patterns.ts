export const escapeRegExp = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** Whether a name fits a pattern, in which `*` stands for any text. */
export const fits = (pattern: string, name: string): boolean =>
  new RegExp(`^${pattern.split(/\*+/).map(escapeRegExp).join(".*")}$`).test(name);
