//! NumPy's `.npy` files. The lanes of a vector are the last axis.

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use super::array::{Array, Wanted};
use manylane_api::number::{Number, Scalar, are_alike, scalars, with_rust_type};

pub const MAGIC: &[u8] = b"\x93NUMPY";

fn numpy_name(scalar: Scalar) -> String {
    let kind = match scalar {
        _ if scalar.is_float() => "float",
        Scalar::Uchar | Scalar::Ushort | Scalar::Uint | Scalar::Ulong => "uint",
        _ => "int",
    };
    format!("{kind}{}", scalar.size() * 8)
}

/// A complex number is two scalars, as kernels take it.
fn parts(dtype: &DType) -> usize {
    1 + usize::from(matches!(dtype, DType::Plain(plain) if plain.type_char() == TypeChar::Complex))
}

/// The scalar, and whether it is big-endian.
fn scalar_of(dtype: &DType) -> Option<(Scalar, bool)> {
    let DType::Plain(plain) = dtype else { return None };
    let kind = match plain.type_char() {
        TypeChar::Float | TypeChar::Complex => "float",
        TypeChar::Int => "int",
        TypeChar::Uint | TypeChar::Bool => "uint",
        _ => return None,
    };
    let name = format!("{kind}{}", plain.size_field().checked_mul(8)? / parts(dtype) as u64);
    let scalar = scalars().find(|&scalar| numpy_name(scalar) == name)?;
    Some((scalar, plain.endianness() == Endianness::Big))
}

pub fn decode(mut data: &[u8], wanted: Wanted) -> Result<Array> {
    let header = NpyHeader::from_reader(&mut data)
        .context("the .npy header is damaged, or names Python objects")?;
    let dtype = header.dtype();
    let mut shape = header.shape().iter().map(|&n| n as usize).collect::<Vec<_>>();
    if let (DType::Record(_), Wanted::Anything) = (&dtype, wanted) {
        ensure!(header.order() == Order::C, "save an array of structs in C order");
        return structs(&dtype, shape, data);
    }
    let (scalar, big_endian) = scalar_of(&dtype)
        .with_context(|| format!("its type, {}, is not a plain number", dtype.descr()))?;
    let size = scalar.size() * parts(&dtype);
    let data = elements(data, &shape, size)?;

    let mut bytes = match header.order() {
        Order::C => data.to_vec(),
        Order::Fortran => to_row_major(data, &shape, size),
    };
    shape.extend(Some(parts(&dtype)).filter(|&parts| parts > 1));
    if big_endian {
        bytes.chunks_exact_mut(scalar.size()).for_each(<[u8]>::reverse);
    }
    let lanes = match wanted {
        Wanted::Named(number) | Wanted::Declared(number) if !are_alike(number.scalar, scalar) => {
            let found = numpy_name(scalar);
            let needed = numpy_name(number.scalar);
            bail!(
                "the array holds {found}, and {number} needs {needed}: save it with .astype(np.{needed}), \
                 or end the argument with :{scalar} if the kernel takes it so"
            );
        }
        Wanted::Named(number) | Wanted::Declared(number) => number.lanes,
        Wanted::Pixels(dimensions) => shape.get(dimensions).copied().unwrap_or(1),
        Wanted::Anything => 1,
    };
    let last = shape.pop().unwrap_or(1);
    ensure!(
        last.is_multiple_of(lanes),
        "its last axis is {last} long, and the kernel's vectors take {lanes}"
    );
    let drops_axis =
        lanes > 1 || matches!(wanted, Wanted::Pixels(dimensions) if shape.len() == dimensions);
    if last != lanes || !drops_axis || shape.is_empty() {
        shape.push(last / lanes);
    }
    shape.reverse();
    Ok(Array { element: Number { scalar, lanes }, extent: shape, bytes })
}

fn elements<'a>(data: &'a [u8], shape: &[usize], element_size: usize) -> Result<&'a [u8]> {
    let size = shape.iter().try_fold(element_size, |size, &n| size.checked_mul(n));
    ensure!(size != Some(0), "the array is empty");
    size.and_then(|size| data.get(..size)).context("the file is cut short")
}

/// A structured array, as the bytes of each element.
fn structs(dtype: &DType, shape: Vec<usize>, data: &[u8]) -> Result<Array> {
    let size = dtype.num_bytes().filter(|_| alignment(dtype).is_some());
    let size = size.context("its fields do not lie as C lays them: use little-endian numbers and np.dtype(…, align=True)")?;
    let bytes = elements(data, &shape, size)?.to_vec();
    let extent = if shape.is_empty() { vec![1] } else { shape.into_iter().rev().collect() };
    Ok(Array { element: Number { scalar: Scalar::Uchar, lanes: size }, extent, bytes })
}

/// The alignment that C gives a type, if C could have laid it out so.
fn alignment(dtype: &DType) -> Option<usize> {
    match dtype {
        DType::Plain(padding) if padding.type_char() == TypeChar::RawData => Some(1),
        // Kernels take a complex field as a vector of two, which is aligned to its whole size.
        DType::Plain(_) => scalar_of(dtype)
            .filter(|(_, big_endian)| !big_endian)
            .map(|(scalar, _)| scalar.size() * parts(dtype)),
        DType::Array(_, element) => alignment(element),
        DType::Record(fields) => {
            let mut offset = 0usize;
            let mut largest = 1;
            for field in fields {
                largest = alignment(&field.dtype)
                    .filter(|&align| offset.is_multiple_of(align))?
                    .max(largest);
                offset = offset.checked_add(field.dtype.num_bytes()?)?;
            }
            offset.is_multiple_of(largest).then_some(largest)
        }
    }
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let place = |mut index: usize| {
        shape.iter().rev().fold(0, |place, &length| {
            let along = index % length;
            index /= length;
            place * length + along
        })
    };
    (0..data.len() / size).flat_map(|index| &data[place(index) * size..][..size]).copied().collect()
}

pub fn encode(array: &Array) -> Result<Vec<u8>> {
    let lanes = Some(array.element.lanes).filter(|&lanes| lanes > 1);
    let shape: Vec<u64> = array.extent.iter().rev().chain(&lanes).map(|&n| n as u64).collect();
    let mut file = Vec::new();
    with_rust_type!(array.element.scalar, T => {
        let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
        let numbers = array.bytes.chunks_exact(size_of::<T>());
        writer.extend(numbers.map(|bytes| T::from_le_bytes(bytes.try_into().expect("the chunk is a T"))))?;
        writer.finish()?;
    });
    Ok(file)
}
