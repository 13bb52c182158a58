// Reads typed arithmetic as Python would: + - * / ** (or ^), brackets, pi, e, inf and nan.

const NAMES = new Map([["pi", Math.PI], ["e", Math.E], ["inf", Infinity], ["infinity", Infinity], ["nan", NaN]]);

/** The value of `text`. Throws a RangeError whose message is for the user. */
export function evaluate(text) {
  const tokens = text.toLowerCase().replaceAll("−", "-").match(/(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?|[a-z]+|\*\*|\S/g) ?? [];
  const take = (...wanted) => wanted.includes(tokens[0]) && tokens.shift();
  const refuse = (why = "Type a number or some arithmetic, such as 0.1, 1/3 or 1 + 2**-10.") => { throw new RangeError(why); };

  /** The sums are done in float64. If that itself loses the number, the chosen format is not to blame. */
  function checked(result, ...from) {
    if (!from.every((x) => x && Number.isFinite(x))) return result;
    if (Number.isNaN(result)) refuse("That is not a real number.");
    if (result === 0) refuse("That is too small even for float64, in which it is worked out: it ends at 5e-324.");
    return Number.isFinite(result) ? result : refuse("That is too large even for float64, in which it is worked out: it ends at 1.8e308.");
  }
  function sum() {
    let x = product();
    for (let sign; (sign = take("+", "-")); ) {
      const y = sign === "+" ? product() : -product();
      const isLost = x && y && Number.isFinite(x + y) && [x, y].includes(x + y);
      if (isLost) refuse("The smaller term is lost even in float64, in which the sum is worked out.");
      x = x + y === 0 ? x + y : checked(x + y, x, y);
    }
    return x;
  }
  function product() {
    let x = signed();
    for (let operator; (operator = take("*", "/")); ) {
      const y = signed();
      x = checked(operator === "*" ? x * y : x / y, x, y);
    }
    return x;
  }
  function signed() {
    if (take("-")) return -signed();
    if (take("+")) return signed();
    const x = atom();
    if (!take("**", "^")) return x;
    const y = signed();
    return x === 1 ? 1 : checked(x ** y, x, y);
  }
  function atom() {
    if (take("(")) return [sum(), take(")") || refuse()][0];
    const word = tokens.shift()?.replaceAll("_", "") ?? "";
    if (NAMES.has(word)) return NAMES.get(word);
    return /^\.?\d/.test(word) ? checked(Number(word), /^[\d.]*[1-9]/.test(word) ? 1 : 0) : refuse();
  }

  const value = sum();
  return tokens.length ? refuse() : value;
}
