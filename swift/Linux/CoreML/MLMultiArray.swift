// Linux only: the parts of Core ML that VPackModels uses. Each public declaration is as Apple documents it, so that
// what compiles here should compile with Xcode. Apple's other declarations are left out.
import Foundation

public enum MLMultiArrayDataType: Int, Sendable {
    case double = 0x10040
    case float32 = 0x10020
    case float16 = 0x10010
    case int32 = 0x20020

    var size: Int { (rawValue & 0xFF) / 8 }
}

public protocol MLShapedArrayScalar {
    static var multiArrayDataType: MLMultiArrayDataType { get }
}

extension Float: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .float32 }
}

extension Int32: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .int32 }
}

open class MLMultiArray: NSObject {
    private let pointer: UnsafeMutableRawPointer
    private let deallocator: ((UnsafeMutableRawPointer) -> Void)?
    private let type: MLMultiArrayDataType
    let sizes: [Int]
    private let steps: [Int]

    open var dataType: MLMultiArrayDataType { type }
    open var shape: [NSNumber] { sizes.map { NSNumber(value: $0) } }
    open var strides: [NSNumber] { steps.map { NSNumber(value: $0) } }

    public init(
        dataPointer: UnsafeMutableRawPointer, shape: [NSNumber], dataType: MLMultiArrayDataType, strides: [NSNumber],
        deallocator: ((UnsafeMutableRawPointer) -> Void)? = nil
    ) throws {
        guard !shape.isEmpty, shape.count == strides.count, shape.allSatisfy({ $0.intValue > 0 }) else {
            throw StandInError("no array has the shape \(shape) and the strides \(strides)")
        }
        (pointer, type, sizes, steps) = (dataPointer, dataType, shape.map(\.intValue), strides.map(\.intValue))
        self.deallocator = deallocator
    }

    /// Each row is padded, as Core ML's may be, and the padding is not a number. So code that ignores strides fails.
    public init(shape: [NSNumber], dataType: MLMultiArrayDataType) throws {
        let sizes = shape.map { $0.intValue }
        guard let width = sizes.last, sizes.allSatisfy({ $0 > 0 }) else {
            throw StandInError("no array has the shape \(shape)")
        }
        let padded = sizes.dropLast() + [width + 3]
        let byteCount = padded.reduce(dataType.size, *)
        pointer = .allocate(byteCount: byteCount, alignment: 16)
        pointer.initializeMemory(as: UInt8.self, repeating: 0xFF, count: byteCount)
        (type, self.sizes, steps) = (dataType, sizes, padded.indices.map { padded[($0 + 1)...].reduce(1, *) })
        deallocator = { $0.deallocate() }
    }

    deinit { deallocator?(pointer) }

    /// The number of elements from the first to the last, padding included.
    private var extent: Int { zip(sizes, steps).reduce(1) { $0 + ($1.0 - 1) * $1.1 } }

    /// Lends the bytes of each row along the last axis, in order.
    func forEachRow(_ work: (UnsafeMutableRawBufferPointer) throws -> Void) throws {
        guard steps.last == 1, let width = sizes.last else { throw StandInError("the last stride must be 1") }
        let starts = zip(sizes, steps).dropLast().reduce([0]) { starts, axis in
            starts.flatMap { start in (0..<axis.0).map { start + $0 * axis.1 } }
        }
        for start in starts {
            try work(UnsafeMutableRawBufferPointer(start: pointer + start * type.size, count: width * type.size))
        }
    }
}

extension MLMultiArray {
    public func withUnsafeBufferPointer<S, R>(ofType type: S.Type, _ body: (UnsafeBufferPointer<S>) throws -> R)
        rethrows -> R where S: MLShapedArrayScalar
    {
        try withUnsafeMutableBufferPointer(ofType: type) { buffer, _ in try body(UnsafeBufferPointer(buffer)) }
    }

    public func withUnsafeMutableBufferPointer<S, R>(
        ofType type: S.Type, _ body: (UnsafeMutableBufferPointer<S>, [Int]) throws -> R
    ) rethrows -> R where S: MLShapedArrayScalar {
        precondition(S.multiArrayDataType == dataType, "Core ML takes only the array's own type")
        defer { withExtendedLifetime(self) {} }
        return try body(
            UnsafeMutableBufferPointer(start: pointer.assumingMemoryBound(to: S.self), count: extent), steps)
    }
}
