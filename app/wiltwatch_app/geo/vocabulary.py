"""The words of position list headings and cells, in the languages of the countries that survey pine wilt."""

import math
import re
import unicodedata
from functools import lru_cache

# Each term has its spellings: lower case, without accents, in simplified Chinese. `_` joins several terms.
_SPELLINGS = {
    "file": "file filename sourcefile path filepath datei dateiname ficheiro arquivo archivo fichier "
    "文件 档案 档名 ファイル 파일",
    "image": "image images img photo photos picture pic foto bild bildname imagem imagen 照片 相片 "
    "像片 影像 图片 图像 写真 画像 사진",
    "name": "name label nome nombre nom 名称 名 명 이름",
    "id": "id no number 编号 号",
    "lon": "longitude lon long lng longtitude longitud longitudine 经度 経度 경도",
    "lon_german": "lange laenge langengrad",
    "lat": "latitude lat latitud latitudine breite breitengrad 纬度 위도",
    "lon_east": "东经",
    "lon_west": "西经",
    "lat_north": "北纬",
    "lat_south": "南纬",
    "east": "e east eastern easting este leste est ost oost rechtswert 东",
    "west": "w west western oeste ouest ovest 西",
    "north": "n north northern northing norte nord noord hochwert 北",
    "south": "s south southern sul sur sud zuid 南",
    "reference": "ref reference hemisphere hemi dir direction ns ew 半球",
    "x": "x",
    "y": "y",
    "z": "z",
    "altitude": "altitude alt altitud elevation elev cota 高程 海拔 标高",
    "height": "height h hgt ht altura hauteur hohe hoehe 高度 高 고도",
    "sea": "absolute abs 绝对",
    "sea_geoid": "amsl msl asl masl sea orthometric geoid egm96 egm2008 navd88",
    "sea_ellipsoid": "ellipsoid ellipsoidal ellip ell hae 椭球",
    "altitude_sea_ellipsoid": "ellh 大地高",
    "altitude_sea_geoid": "正高 正常高",
    "relative": "agl ato relative rel 相对 对地 离地",
    "height_relative": "航高",
    "above": "above acima sobre over from to 以上",
    "below": "below",
    "ground": "ground solo suelo terrain takeoff take launch home surface 地面 起飞点",
    "yaw": "yaw heading azimuth hdg 偏航 航向 方位",
    "pitch": "pitch 俯仰",
    "roll": "roll 横滚 翻滚 滚转 滚动 侧滚",
    "omega": "omega ω",
    "phi": "phi φ",
    "kappa": "kappa κ",
    "gimbal": "gimbal 云台",
    "camera": "camera cam 相机",
    "flight": "flight 飞行",
    "accuracy": "accuracy acc precision 精度",
    "accuracy_horizontal": "hacc",
    "horizontal": "horizontal horz horiz hor xy 水平 平面",
    "unrelated": "vertical vert vacc error err std stdev stddev sd sigma rms var variance rate speed "
    "velocity vel time date size width resolution type source count offset estimated status quality "
    "target unit units 误差 速度 时间 垂直 状态 类型 单位",
    "m": "m meter meters metre metres metro metros 米 公尺",
    "cm": "cm centimeter centimeters centimetre centimetres 厘米 公分",
    "mm": "mm millimeter millimeters millimetre millimetres 毫米",
    "km": "km kilometer kilometers kilometre kilometres 千米 公里",
    "ft": "ft feet foot pes pies pieds 英尺 英呎",
    "ft_us": "usft ftus sft",
    "us": "us survey",
    "yd": "yd yard yards",
    "deg": "° deg degs degree degrees graus grados degres gradi dd dms ddm 度 度分秒",
    "grad": "grad",
    "gon": "gon gons grads gradians",
    "rad": "rad rads radian radians 弧度",
    "": "gps gnss rtk ppk exif xmp composite dji geo wgs84 cgcs2000 etrs89 nad83 jgd2011 twd97 utm "
    "epsg4326 mean level off point in of do da de del du the angle decimal coordinate coordinates coord "
    "position pos true international intl aircraft drone uav body 坐标 角 十进制 飞机 无人机",
}
_TERMS_BY_WORD = {
    word: tuple(filter(None, terms.split("_")))
    for terms, words in _SPELLINGS.items()
    for word in words.split()
}
_TO_SIMPLIFIED = str.maketrans(
    "經緯東標稱檔圖編號對絕橢離雲臺橫滾轉動側機飛點誤時間狀態類單釐進無座",
    "经纬东标称档图编号对绝椭离云台横滚转动侧机飞点误时间状态类单厘进无坐",
)
# Inside a longer word, a Latin spelling of one or two letters would match by chance.
_COMPOUND_PART_PATTERN = re.compile(
    "|".join(
        word for word in sorted(_TERMS_BY_WORD, key=len, reverse=True) if len(word) > 2 or not word.isascii()
    )
)
_WORD_PATTERN = re.compile(
    r"(?i:(?:wgs|cgcs|etrs|nad|navd|jgd|twd|egm|epsg)[\W_]*\d+)"
    r"|[A-Z]*[a-z]+|[A-Z]+|\d+|°|[^\W\d_A-Za-z]+"
)

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "yd": 0.9144}
METRES_PER_US_FOOT = 1200 / 3937
DEGREES_PER_UNIT = {"deg": 1.0, "gon": 0.9, "rad": 180 / math.pi}
DIRECTIONS = frozenset(("east", "west", "north", "south"))


@lru_cache(maxsize=1024)
def parse_terms(text: str) -> tuple[frozenset[str], tuple[str, ...]]:
    """Return the terms in `text`, such as {"lon", "reference"} for "LonRef", and its unknown words."""
    decomposed_text = unicodedata.normalize("NFD", text.translate(_TO_SIMPLIFIED))
    unaccented_text = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed_text))
    # "a.s.l." is one word, and "°T" is degrees from true north.
    unaccented_text = re.sub(r"\b([a-zA-Z])\.([a-zA-Z])\.([a-zA-Z])\b", r"\1\2\3", unaccented_text)
    unaccented_text = re.sub(r"°\s*T\b", "°", unaccented_text)
    terms: set[str] = set()
    unknown_words = []
    # "SourceFile" is one spelling, although its case marks two words.
    for cased_word in [text] if text.lower() in _TERMS_BY_WORD else _WORD_PATTERN.findall(unaccented_text):
        word = re.sub(r"[^\w°]|_", "", cased_word).lower()
        parts = [word] if word in _TERMS_BY_WORD else _COMPOUND_PART_PATTERN.findall(word)
        if "".join(parts) == word:
            terms.update(*(_TERMS_BY_WORD[part] for part in parts))
        else:
            unknown_words.append(cased_word)
    return frozenset(terms), tuple(unknown_words)


def get_metres_per_unit(terms: frozenset[str]) -> float | None:
    """Return the size of the length unit among `terms`, or None if there is none."""
    if {"ft", "us"} <= terms:
        return METRES_PER_US_FOOT
    return next((size for unit, size in METRES_PER_UNIT.items() if unit in terms), None)


def get_degrees_per_unit(terms: frozenset[str]) -> float | None:
    """Return the size of the angle unit among `terms`, or None if there is none."""
    return next((size for unit, size in DEGREES_PER_UNIT.items() if unit in terms), None)
