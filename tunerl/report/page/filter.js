// The leaderboard's filter: words to look for, and comparisons of a column with a value.

const OPERATOR = /\s*(<=|>=|!=|==|<|>|=)\s*/;
const ORDERINGS = { "<=": (a, b) => a <= b, ">=": (a, b) => a >= b, "<": (a, b) => a < b, ">": (a, b) => a > b };

// "Timed out" is timed_out, and [64,64] is [64, 64].
const squeezed = (text) => text.toLowerCase().replace(/[\s_"']/g, "");
const typedNumber = (text) => (text ? Number(text.replaceAll(",", "")) : NaN);

// Words end at a space, but not at one within brackets, or within a heading or a value that the table shows.
function filterWords(data, query) {
  const texts = data.trials.flatMap((trial) => Object.values(trial.cells).map(([text]) => text));
  const shown = new Set([...data.columns.map(({ label }) => label), ...texts].map((text) => text.toLowerCase()));
  let rest = query.toLowerCase();
  for (const phrase of [...shown].filter((text) => text.includes(" ")).sort((a, b) => b.length - a.length)) {
    // Only where it stands alone: a time of "10 s" is not in "rank<10 state=pruned".
    const alone = new RegExp(`(?<![^\\s<>=])${phrase.replace(/[^\w ]/g, "\\$&")}(?![^\\s<>=!])`, "g");
    rest = rest.replace(alone, () => squeezed(phrase));
  }
  const words = [""];
  let depth = 0;
  for (const character of rest.split(OPERATOR).join("")) {
    depth += "[{".includes(character) - (depth > 0 && "]}".includes(character));
    if (depth || character.trim()) words[words.length - 1] += character;
    else words.push("");
  }
  return words.filter(Boolean);
}

// Where several algorithms have a parameter, its name alone stands for all of their columns.
function columnsNamed(data, name) {
  const namesOf = ({ key, label, help, group }) =>
    group === "parameter" ? [label, help].flatMap((each) => [each, each.split(": ").at(-1)]) : [key, label];
  const isName = (each) => squeezed(each).replace(/\.$/, "") === squeezed(name).replace(/\.$/, "");
  return data.columns.filter((column) => namesOf(column).some(isName));
}

// A number is equal if it is so exactly, or as the cell rounds it. A schedule after it may be left out.
function isEqual([text, exact], wanted) {
  const numbers = typeof exact === "number" ? [exact, typedNumber(text.split(", ")[0])] : [];
  return squeezed(text) === wanted || numbers.includes(typedNumber(wanted));
}

// Gives a test of a trial, and a hint for the reader where the word may not do what they meant.
function condition(data, word) {
  const [name, operator, ...rest] = word.split(OPERATOR);
  const columns = operator ? columnsNamed(data, name) : [];
  if (!columns.length) {
    const texts = (trial) => [...Object.values(trial.cells).map(([text]) => text), ...tagsOf(data, trial), trial.error ?? ""];
    const known = data.columns.map(({ label }) => label.toLowerCase()).join(", ");
    return {
      holds: (trial) => texts(trial).some((text) => squeezed(text).includes(squeezed(word))),
      hint: operator && `There is no column “${name}”. The columns are: ${known}.`,
    };
  }
  const wanted = squeezed(rest.join(""));
  if (!wanted) return { holds: () => true };
  const cellsOf = (trial) => columns.map(({ key }) => trial.cells[key]);
  if (operator in ORDERINGS) {
    const limit = typedNumber(wanted);
    const passes = ([, value]) => typeof value === "number" && ORDERINGS[operator](value, limit);
    const hint = Number.isNaN(limit) && `${operator} needs a number, and “${wanted}” is none.`;
    return { holds: (trial) => cellsOf(trial).some(passes), hint };
  }
  return { holds: (trial) => cellsOf(trial).some((cell) => isEqual(cell, wanted)) !== (operator === "!=") };
}
