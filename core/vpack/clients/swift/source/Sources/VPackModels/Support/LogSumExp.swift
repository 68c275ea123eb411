import Foundation

/// Gives log Σ exp(value), which is not finite if a value is not. It is `-infinity` for no values.
func logSumExp(_ values: UnsafeBufferPointer<Float>) -> Double {
    guard !values.isEmpty else { return -.infinity }
    var (peak, sum) = (-Float.infinity, 0.0)
    for value in values {
        guard value.isFinite else { return .nan }
        if value > peak { peak = value }
    }
    for value in values { sum += Double(exp(value - peak)) }
    return Double(peak) + log(sum)
}
