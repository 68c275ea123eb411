import CoreML
import Foundation

struct Outputs {
    var byRole: [String: Output] = [:]

    subscript(role: String) -> Output {
        get throws {
            guard let output = byRole[role] else { throw VPackError.mismatch("the output \(role)") }
            return output
        }
    }
}

/// A float array that Core ML gave. It is read in place, by its strides, as Core ML may pad any axis.
struct Output {
    let shape: [Int]
    private let strides: [Int]
    private let array: MLMultiArray

    /// Nil unless the array has this shape.
    init?(_ array: MLMultiArray, shape: [Int]) {
        guard array.dataType == .float32, array.shape.map({ $0.intValue }) == shape else { return nil }
        self.array = array
        self.shape = shape
        strides = array.strides.map { $0.intValue }
    }

    /// Lends the values along the last axis, at a place on all the others.
    func withRow<Result>(at place: [Int], _ read: (UnsafeBufferPointer<Float>) throws -> Result) throws -> Result {
        try withRows { rows in
            guard place.count == shape.count - 1, zip(place, shape).allSatisfy({ $0 >= 0 && $0 < $1 }) else {
                throw VPackError.mismatch("an output of the shape \(shape)")
            }
            return try rows.withRow(from: zip(place, strides).reduce(0) { $0 + $1.0 * $1.1 }, read)
        }
    }

    func row(at place: [Int]) throws -> [Float] {
        try withRow(at: place) { Array($0) }
    }

    /// Turns a row of logits into log-probabilities. `total` is its log-sum-exp, if the model gave that.
    func logProbabilities(at place: [Int], total given: Float? = nil) throws -> [Float] {
        try withRow(at: place) { row in
            let total = given ?? Float(logSumExp(row))
            guard total.isFinite else { throw VPackError.notFinite }
            return Array(unsafeUninitializedCapacity: row.count) { values, count in
                for index in row.indices { values.initializeElement(at: index, to: row[index] - total) }
                count = row.count
            }
        }
    }

    /// Lends the whole array, for reading many rows.
    func withRows<Result>(_ read: (Rows) throws -> Result) rethrows -> Result {
        try array.withUnsafeBufferPointer(ofType: Float.self) {
            try read(Rows(strides: strides, buffer: $0, width: shape.last ?? 0, step: strides.last ?? 1))
        }
    }

    struct Rows {
        let strides: [Int]
        fileprivate let buffer: UnsafeBufferPointer<Float>
        fileprivate let width: Int
        fileprivate let step: Int

        func withRow<Result>(from offset: Int, _ read: (UnsafeBufferPointer<Float>) throws -> Result) throws -> Result {
            guard offset >= 0, step >= 0, offset + (width - 1) * step < buffer.count else {
                throw VPackError.coreML("an output is smaller than its strides say")
            }
            if step == 1 { return try read(UnsafeBufferPointer(rebasing: buffer[offset..<offset + width])) }
            return try (0..<width).map { buffer[offset + $0 * step] }.withUnsafeBufferPointer(read)
        }
    }
}
