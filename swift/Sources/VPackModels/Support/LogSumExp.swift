import Foundation

/// Gives log Σ exp(value), which is not finite if a value is not. It is `-infinity` for no values.
///
/// A row of logits has tens of thousands of values, so each loop is one that the compiler runs on many at once.
func logSumExp(_ values: UnsafeBufferPointer<Float>) -> Double {
    guard let first = values.baseAddress, !values.isEmpty else { return -.infinity }
    let peak = largest(values)
    var sums = [Float](repeating: 0, count: 512)
    sums.withUnsafeMutableBufferPointer { sums in
        for start in stride(from: 0, to: values.count, by: sums.count) {
            let part = first + start
            for index in 0..<min(sums.count, values.count - start) { sums[index] += exponential(part[index] - peak) }
        }
    }
    return Double(peak) + log(sums.reduce(0) { $0 + Double($1) })
}

/// Compares the floats as integers of the same order.
private func largest(_ values: UnsafeBufferPointer<Float>) -> Float {
    func flipped(_ bits: Int32) -> Int32 { bits ^ (bits >> 31 & .max) }
    let bits = values.reduce(Int32.min) { max($0, flipped(Int32(bitPattern: $1.bitPattern))) }
    return Float(bitPattern: UInt32(bitPattern: flipped(bits)))
}

/// Gives e^x for x ≤ 0, to about two parts in ten million. It is NaN for an x that is not finite.
///
/// With n the whole number nearest to x / ln 2, e^x = 2^n · e^r, where r = x − n · ln 2 is small enough for a series.
@inline(__always)
private func exponential(_ exact: Float) -> Float {
    let x = exact < -80 ? -80 : exact  // what is smaller adds nothing, and subnormal numbers are slow
    let rounder: Float = 0x1.8p23  // adding it leaves n in the lowest bits
    let shifted: Float = x * 1.442_695 + rounder
    let n = shifted - rounder
    var r: Float = x - n * 0.693_359_375  // ln 2 in two parts, the first of which multiplies exactly
    r += n * 2.121_944_4e-4
    var series: Float = r * (1 / 720) + (1 / 120)
    series = series * r + (1 / 24)
    series = series * r + (1 / 6)
    series = series * r + 0.5
    series = series * r + 1
    series = series * r + 1
    return series * Float(bitPattern: (shifted.bitPattern &+ 127) << 23) + exact * 0
}
