// Writing SQL about other people's names and values.

/** Always quoted: that is right for keywords, capitals and punctuation alike. */
export const identifier = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export const literal = (text: string): string => `'${text.replaceAll("'", "''")}'`;

export const newestEvents = (stream: string): string =>
  `select *\nfrom ${identifier(stream)}\norder by _time desc\nlimit 100`;
