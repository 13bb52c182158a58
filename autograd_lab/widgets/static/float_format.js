// A float format, emulated in JavaScript's doubles. Bit patterns are BigInts.

export class FloatFormat {
  constructor([exponentBits, mantissaBits, finite, noNan]) {
    Object.assign(this, { exponentBits, mantissaBits, finite, noNan });
    this.bits = 1 + exponentBits + mantissaBits;
    this.bias = 2 ** (exponentBits - 1) - 1;
    this.minExponent = 1 - this.bias;
    this.maxExponent = this.bias + (finite ? 1 : 0);
    this.signBit = 1n << BigInt(this.bits - 1);
    // Without their sign, patterns count up through the numbers, and this one is past the largest.
    this.beyond = this.signBit - (noNan ? 0n : finite ? 1n : 1n << BigInt(mantissaBits));
    this.max = this.decode(this.beyond - 1n);
    this.smallest = this.decode(1n);
  }

  fields(pattern) {
    const width = BigInt(this.mantissaBits);
    const size = pattern & (this.signBit - 1n);
    return { negative: pattern >= this.signBit, size, exponent: Number(size >> width), mantissa: Number(size & ((1n << width) - 1n)) };
  }

  /** The worth of the last bit of numbers whose exponent field is `exponent`. */
  spacing(exponent) {
    return 2 ** (Math.max(exponent, 1) - this.bias) / 2 ** this.mantissaBits;
  }

  decode(pattern) {
    const { negative, size, exponent, mantissa } = this.fields(pattern);
    let value = (mantissa + (exponent ? 2 ** this.mantissaBits : 0)) * this.spacing(exponent);
    if (size >= this.beyond) value = size > this.beyond || this.finite ? NaN : Infinity;
    return negative ? -value : value;
  }

  /** Rounds to nearest, ties to even. */
  encode(value) {
    const sign = value < 0 || Object.is(value, -0) ? this.signBit : 0n;
    const size = Math.abs(value);
    if (this.noNan && !(size < this.max)) return Number.isNaN(size) ? 0n : sign | (this.beyond - 1n);
    if (Number.isNaN(size)) return this.finite ? this.beyond : this.beyond | (1n << BigInt(this.mantissaBits - 1));
    if (size === Infinity) return sign | this.beyond;
    let power = Math.min(Math.floor(Math.log2(size)), 1023);
    if (2 ** power > size) power -= 1; // log2 rounds up just below a power of two.
    const exponent = Math.max(power + this.bias, 1);
    const steps = size / this.spacing(exponent);
    const [whole, rest] = [Math.floor(steps), steps % 1];
    const rounded = whole + (rest > 0.5 || (rest === 0.5 && whole % 2) ? 1 : 0);
    const pattern = (BigInt(exponent - 1) << BigInt(this.mantissaBits)) + BigInt(rounded);
    return sign | (pattern < this.beyond ? pattern : this.beyond);
  }

  /** The pattern `count` numbers further up the number line, or null if that is off its end. */
  step(pattern, count) {
    const { negative, size } = this.fields(pattern);
    const place = (negative ? -size : size) + BigInt(count);
    const last = this.noNan ? this.beyond - 1n : this.beyond;
    if (place > last || -place > last) return null;
    return place < 0n ? this.signBit | -place : place;
  }
}
